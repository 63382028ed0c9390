"""The valid names of things, apart from their code so that `--help` need not import JAX."""

VERSION = "0.1.0"
IMPLEMENTATIONS = ("reference", "blocked", "cpu", "cuda")
REDUCTIONS = ("sum", "mean")
MODELS = ("two_layer", "eth80", "capsnet", "resnet")
LAYERS = ("nptn", "conv", "maxout", "tn_turns", "tn_flips_turns", "tn_shifts", "tn_rotations")
DATASETS = ("mnist_sample", "mnist", "cifar10", "eth80")
BENCHMARK_SUITES = ("layer", "shapes", "scaling", "steps", "compiled")
