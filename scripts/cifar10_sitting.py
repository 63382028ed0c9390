"""Spends one short sitting at a GPU on the paper's 300-epoch CIFAR-10 runs, with five seeds.

    python -m scripts.cifar10_sitting --workdir=runs/cifar10 --data_dir=DATA

It saves and ends within ten minutes. Run it again, with the same workdir, to go on. The ConvNet and
NPTN (16, 3) come first, seed by seed, so that finished runs can be compared at any time.
"""

import argparse
import signal

import nptn_jax

_STAGES = (["conv", "nptn_16_3"], ["nptn_24_2", "nptn_12_4", "nptn_9_5", "nptn_48_1"])
_SEEDS = 5


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--data_dir")
    parser.add_argument("--implementation", default="cuda")
    parser.add_argument("--seconds", type=int, default=540, help="when to save and stop")
    options = vars(parser.parse_args(argv))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would ignore it.
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.alarm(options.pop("seconds"))
    options |= {"preset": "paper", "num_shards": _SEEDS, "progress": False}
    try:
        for variants in _STAGES:
            for seed in range(_SEEDS):  # With as many shards as seeds, a shard is one seed.
                nptn_jax.run_study("cifar10", variants=variants, shard=seed, **options)
        print("All runs are finished.")
    except KeyboardInterrupt as stop:
        print(str(stop) or "Stopped between two runs. Run the same command again to go on.")
    finally:
        signal.alarm(0)


if __name__ == "__main__":
    main()
