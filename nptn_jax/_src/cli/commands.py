"""The commands. Each imports its work late, so that help is quick."""

import io
import math
import sys
from typing import Any

import nptn_jax
from nptn_jax._src import files, names
from nptn_jax._src.cli.command import Command, Flag, config_flags
from nptn_jax._src.config import Config, DataSettings
from nptn_jax._src.errors import InputError, NptnError
from nptn_jax._src.next_command import next_command

_SMALL_SET = 5000  # training images
_RUN = Flag("workdir", str, "The run's folder.", required=True)
_DATA_DIR = Flag(
    "data_dir", str, "Where the datasets are. Without it or $NPTN_DATA_DIR, they are downloaded."
)
_CODE = [
    Flag(role, str, f"The run's {role} as module:name, if it is your own.")
    for role in ("model", "layer", "method")
]
_AVERAGING = [
    Flag("average", str, "Average over a group (flip, p4, p4m, c2, d2), or this many draws."),
    Flag("augment", str, "What to draw, as in nptn train. The default is the run's own."),
]
_PROGRESS = Flag("progress", bool, "Show a progress bar.", True)
_TENSORBOARD = Flag("tensorboard", bool, "Write a run's metrics into its tensorboard/.", False)
_TOGETHER = Flag(
    "together",
    int,
    "The most runs in one program. The default is all that fit a GPU, or 1 on a CPU.",
)
_SHARDS = [
    Flag("num_shards", int, "How many jobs share the runs.", 1),
    Flag("shard", int, "This job's number, from 0.", 0),
]
_HOSTS = [
    Flag("distributed", bool, "Join the other hosts of a SLURM job or TPU pod.", False),
    Flag("coordinator_address", str, "HOST:PORT of process 0, to join hosts by hand."),
    Flag("num_processes", int, "How many hosts there are, with --coordinator_address."),
    Flag("process_id", int, "This host's number from 0, with --coordinator_address."),
]


def _join_hosts(options: dict[str, Any]) -> bool:
    """Takes the hosts' flags out of `options`, and says if this host is the one that prints."""
    distributed, *address = (options.pop(flag.name) for flag in _HOSTS)
    if not distributed and address == [None] * 3:
        return True
    from nptn_jax._src import hosts
    from nptn_jax._src.cli import compilation_cache

    compilation_cache.leave()
    hosts.join_hosts(*address)
    return hosts.is_first_host()


def _open(workdir: str, options: dict[str, Any]) -> "nptn_jax.Run":
    """Takes the flags for the run's code and averaging out of `options`."""
    run = nptn_jax.load_run(workdir, **{flag.name: options.pop(flag.name) for flag in _CODE})
    return run.averaged(options.pop("average", None), augment=options.pop("augment", None))


def train(**options: Any) -> None:
    """Train a network. Run the same command again to resume it.

    Settings that you leave out are the paper's for its datasets, and adapt to your own.

    Examples:
      nptn train --workdir=runs/first
      nptn train --workdir=runs/rot --dataset=mnist --rotation=90 --epochs=8
      nptn train --workdir=runs/mine --dataset=photos/ --augment=rotation=180,flip=1
      nptn train --workdir=runs/exact --dataset=tiles/ --model=group_resnet --symmetry=c4
      nptn train --workdir=runs/head --dataset=tiles/ --pretrained=facebook/dinov2-small --frozen
      nptn train --workdir=runs/own --model=my_file:MyNet --layer=my_file:MyLayer
      nptn train --workdir=runs/more --init_from=runs/first --learning_rate=0.01
    """
    prints = _join_hosts(options)
    run = nptn_jax.train(**options)
    if prints:
        print(run)
    is_own = run.config.dataset not in names.RECIPE_DATASETS
    if prints and is_own and not run.spec.took_over_weights and run.spec.num_train <= _SMALL_SET:
        of_data = set(DataSettings.names(reader=True))
        data = {name: value for name, value in run.config.changed().items() if name in of_data}
        data |= {
            "dataset": options.get("dataset", run.config.dataset),
            "data_dir": options["data_dir"],
        }
        command = next_command(
            "compare", {"workdir": f"{options['workdir'].rstrip('/')}-compared", **data}
        )
        print(f"On so few images, pretrained features often do better. To find out: {command}")


def discover(*, workdir: str, **options: Any) -> None:
    """Find your images' symmetry, and the augmentation that they can bear.

    It tests turns and flips on DINOv2's features, which it downloads unless --pretrained=none. It
    searches the other transformations that it is given, and invents no new ones.

    Examples:
      nptn discover --workdir=runs/found --dataset=tiles/
      nptn discover --workdir=runs/found --dataset=tiles/ --transformations=auto,my_file:fading
    """
    _join_hosts(options)
    if found := nptn_jax.discover(workdir, **options):
        print(f"{found}\nThe figures: {workdir}. The trained model: {found.run.workdir}")


def study(name: str, *, dry_run: bool, workdir: str | None, **options: Any) -> None:
    """Run a study and report it. Run it again to resume.

    NAME is your own Study as module:name, or a built-in one: cifar10, eth80, mnist_rotation,
    mnist_translation, capsules, rotated_digits, augmentation, real_images, ablation or pretrained.

    Examples:
      nptn study eth80 --workdir=runs/eth80 --preset=paper
      nptn study mnist_rotation --workdir=runs/rot --conditions=90 --variants=conv,nptn_12_3
      nptn study cifar10 --dry_run
    """
    if dry_run:
        for flag in (_DATA_DIR, _PROGRESS, _TOGETHER, _TENSORBOARD, *_HOSTS):
            del options[flag.name]
        print(*nptn_jax.plan_study(name, **options), sep="\n")
        return
    if workdir is None:
        raise InputError("--workdir needs a value: the folder for the runs and the report")
    _join_hosts(options)
    if written := nptn_jax.run_study(name, workdir, **options):
        print(written)


def compare(*, workdir: str, **options: Any) -> None:
    """Find the best model for your images by cross-validation, and train it.

    It sets frozen DINOv2 features, which it downloads, beside networks from scratch. Run it again
    to resume.

    Examples:
      nptn compare --workdir=runs/which --dataset=labels.csv
      nptn compare --workdir=runs/which --dataset=tiles/ --variants=conv,p4m --folds=3
    """
    _join_hosts(options)
    if written := nptn_jax.compare(workdir, **options):
        print(f"{written}\nThe report, a figure and each image's predictions: {workdir}")


def report(folder: str, *, output: str | None) -> None:
    """Write report.md, a CSV, LaTeX tables and figures that compare the runs in DIR.

    Example:
      nptn report runs/eth80
    """
    print(nptn_jax.report(folder, output=output))


def evaluate(*, workdir: str, output: str | None, **options: Any) -> None:
    """Score a run on any dataset and transformation, by class and with a confusion picture.

    Examples:
      nptn evaluate --workdir=runs/first --rotation=90
      nptn evaluate --workdir=runs/mine --dataset=more_photos/ --output=scores
    """
    run = _open(workdir, options)
    folder = output or run.workdir / "evaluation"
    print(nptn_jax.evaluate(run, output=folder, **options))
    print(f"Each image's prediction, the confusion and the mistakes: {folder}")


def predict(*paths: str, workdir: str, **options: Any) -> None:
    """Classify image files, and write CSV to standard output: path,label,probability.

    Examples:
      nptn predict --workdir=runs/mine new.jpg more_photos/ > predicted.csv
      nptn predict --workdir=runs/mine files.csv > predicted.csv
    """
    run, threshold = _open(workdir, options), options["threshold"]
    rows = nptn_jax.predict_files(run, paths, **options)
    if threshold and "=" not in threshold:
        print(f"Choosing {run.class_names[1]} from a probability of {threshold}.", file=sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not in a notebook.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    files.write_csv(sys.stdout, [("path", "label", "probability"), *rows])


def invariance(*, workdir: str, compare: list[str] | None, **options: Any) -> None:
    """Measure what trained networks are invariant to, with figures and JSON.

    Examples:
      nptn invariance --workdir=runs/first
      nptn invariance --workdir=runs/demo/nptn --compare=runs/demo/conv --output=runs/both
    """
    others = [_open(folder, dict(options)) for folder in compare or []]
    print(nptn_jax.measure_invariance([_open(workdir, options), *others], **options))


def export(*, workdir: str, output: str, **options: Any) -> None:
    """Write a run's weights as safetensors, and its model as a jax.export artifact.

    Example:
      nptn export --workdir=runs/first --output=exported
    """
    print(f"Exported to {nptn_jax.export(_open(workdir, options), output, **options)}")


def benchmark(**options: Any) -> None:
    """Time the layer and whole training steps beside Conv, and PyTorch if it is installed.

    Examples:
      nptn benchmark
      nptn benchmark --suites=layer,shapes,scaling,steps --output=benchmark.json
    """
    print(nptn_jax.benchmark(**options))


def check(*, output: str) -> None:
    """Check that each implementation is right on this machine's devices, and time it.

    It is a diagnosis, and changes no default.

    Example:
      nptn check --output=check.json
    """
    outcome = nptn_jax.check(output)
    print(f"{outcome}The record is in {output}.")
    if not outcome.passed:
        raise NptnError("a check failed")


def demo(*, workdir: str) -> None:
    """Train an NPTN and a ConvNet on packaged digits, then find turned digits' invariances.

    Example:
      nptn demo --workdir=runs/demo
    """
    print(nptn_jax.demo(workdir))


_COMMANDS = [
    Command(
        train,
        [
            _RUN,
            _DATA_DIR,
            *config_flags(),
            Flag("checkpoint_seconds", float, "Time between checkpoints.", 60),
            Flag(
                "profile", bool, "Write a profiler trace of one epoch into WORKDIR/profile.", False
            ),
            _TENSORBOARD,
            _PROGRESS,
            *_HOSTS,
        ],
    ),
    Command(
        discover,
        [
            Flag("workdir", str, "The folder for the two runs and the report.", required=True),
            Flag(
                "transformations",
                list,
                f"Any of {', '.join(names.TRANSFORMATIONS)}, and your own as module:name. The "
                "default, auto, is every built-in one that fits the images.",
            ),
            _DATA_DIR,
            *config_flags(set(Config.names()) - {"augment", "symmetry", "group_pooling", "frozen"}),
            _PROGRESS,
            *_HOSTS,
        ],
    ),
    Command(
        study,
        [
            Flag("workdir", str, "The folder for the runs and the report."),
            _DATA_DIR,
            Flag(
                "preset",
                str,
                "paper (the full protocol), cpu (short) or smoke (a few steps).",
                "cpu",
            ),
            Flag("variants", list, "Networks to run, as --dry_run names them."),
            Flag("conditions", list, "Angles, shifts or splits to run, as --dry_run names them."),
            Flag("controls", bool, "Add the study's controls, such as Maxout.", False),
            Flag("rivals", bool, "Add the methods that the paper quotes for eth80.", False),
            Flag("seeds", int, "How many seeds, in place of the preset's."),
            *config_flags(["epochs", "reduction", "dtype", "implementation"]),
            _TOGETHER,
            _TENSORBOARD,
            *_SHARDS,
            Flag("dry_run", bool, "List the runs, and do nothing.", False),
            _PROGRESS,
            *_HOSTS,
        ],
        "NAME",
        1,
        1,
    ),
    Command(
        compare,
        [
            Flag("workdir", str, "The folder for the runs and the report.", required=True),
            Flag(
                "variants",
                list,
                "Layers, or conv_GROUP, tn_GROUP, group_GROUP, frozen, frozen_GROUP and "
                "frozen_auto. The first is the baseline.",
            ),
            Flag("folds", int, "How many. The default is 5, or fewer if there are fewer groups."),
            Flag("metric", str, "Or error, accuracy, auc or loss.", "balanced_accuracy"),
            _DATA_DIR,
            *config_flags(
                set(Config.names())
                - {"layer", "seed", "fold", "validation_fraction", "test_fraction"}
            ),
            _TOGETHER,
            _TENSORBOARD,
            *_SHARDS,
            _PROGRESS,
            *_HOSTS,
        ],
    ),
    Command(
        report, [Flag("output", str, "The folder to write into, in place of DIR.")], "DIR", 1, 1
    ),
    Command(
        evaluate,
        [
            _RUN,
            Flag("dataset", str, "Other data, as in nptn train: its test part, or else all of it."),
            Flag(
                "part", str, "test or validation; or train or all, with trained-on images.", "test"
            ),
            Flag("rotation", float, "Rotate by up to these degrees, in place of the run's own."),
            Flag("translation", int, "Shift by up to these pixels, in place of the run's own."),
            Flag("transformation", str, "A built-in one, or your own as module:name."),
            Flag("output", str, "The folder to write into, in place of WORKDIR/evaluation."),
            *config_flags(["image_key", "label_key", "group_key", "part_key", "new_groups"]),
            *_AVERAGING,
            _DATA_DIR,
            *_CODE,
        ],
    ),
    Command(
        predict,
        [
            _RUN,
            Flag("top", str, "Rows for each image: its most likely classes, or all.", "1"),
            Flag(
                "threshold", str, "With two classes, choose one from this probability: tumour=0.3."
            ),
            *config_flags(["image_key"]),
            *_AVERAGING,
            *_CODE,
        ],
        "FILE_FOLDER_OR_TABLE...",
        1,
        math.inf,
    ),
    Command(
        invariance,
        [
            _RUN,
            Flag(
                "compare",
                list,
                "More runs, to show side by side. Seeds of one network make a band.",
            ),
            Flag("output", str, "The folder to write into, in place of WORKDIR/invariance."),
            Flag("num_images", int, "How many test images to measure on.", 512),
            Flag("dataset", str, "Where the run's data is now, if it has moved."),
            Flag(
                "transformations",
                list,
                f"Any of {', '.join(names.TRANSFORMATIONS)}, and your own as module:name. The "
                "default is rotation, shift and scale.",
            ),
            Flag("fill", str, "black, reflect or edge. The default suits the images' borders."),
            _DATA_DIR,
            *_CODE,
        ],
    ),
    Command(
        export,
        [
            _RUN,
            Flag("output", str, "A new folder.", required=True),
            Flag("format", str, "jax; or onnx, which adds model.onnx.", "jax"),
            *_AVERAGING,
            *_CODE,
        ],
    ),
    Command(
        benchmark,
        [
            Flag("suites", list, f"Any of {', '.join(names.BENCHMARK_SUITES)}.", "layer"),
            Flag("repeats", int, "Timed rounds of each comparison.", 9),
            Flag("output", str, "A JSON file for the record."),
        ],
    ),
    Command(check, [Flag("output", str, "A JSON file for the record.", "check.json")]),
    Command(demo, [Flag("workdir", str, "The folder for the runs and the figures.", "runs/demo")]),
]
COMMANDS = {command.name: command for command in _COMMANDS}
