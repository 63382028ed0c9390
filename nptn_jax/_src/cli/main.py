"""The entry points: choose a command, and turn its failures into a message and a status."""

import gc
import os
import re
import sys
import warnings
from collections.abc import Sequence

from nptn_jax._src.allocator import keep_freed_memory
from nptn_jax._src.cli.commands import COMMANDS
from nptn_jax._src.errors import InputError, Interrupted, NptnError, check_choice
from nptn_jax._src.names import VERSION

_HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}


def _overview() -> str:
    lines = [f"  {name:12}{c.description.splitlines()[0]}" for name, c in COMMANDS.items()]
    return "\n".join(
        [
            "usage: nptn COMMAND [flags]\n",
            "Non-Parametric Transformation Networks in JAX.\n\nCommands:",
            *lines,
            "\nExamples:\n  nptn train --workdir=runs/first\n  nptn train --help",
        ]
    )


def _dispatch(argv: Sequence[str]) -> None:
    if not argv or argv[0] in {*_HELP, "help"}:
        print(_overview())
    elif argv[0] == "--version":
        print(VERSION)
    else:
        check_choice("the command", argv[0], COMMANDS)
        if _HELP.intersection(argv):
            print(COMMANDS[argv[0]].help())
        else:
            keep_freed_memory()
            gc.set_threshold(20_000)  # Imports and tracing make many objects, and little garbage.
            from nptn_jax._src.cli import compilation_cache  # It imports JAX.

            with compilation_cache.in_use():
                COMMANDS[argv[0]](argv[1:])


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `nptn`. Returns 0, 2 for bad input, 1 for another failure, or 128 + a signal."""
    said: set[str] = set()

    def once(message: Warning | str, *_: object, **__: object) -> str:
        """Python forgets what it has shown whenever a filter changes, as between a study's runs."""
        is_new = str(message) not in said
        said.add(str(message))
        return f"nptn: warning: {message}\n" if is_new else ""

    warnings.formatwarning = once
    try:
        _dispatch(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt as stop:
        print(f"\nnptn: {str(stop) or 'Interrupted.'}", file=sys.stderr)
        return 128 + (stop.signal_number if isinstance(stop, Interrupted) else 2)
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search(
            "RESOURCE_EXHAUSTED|Out of memory", str(error)
        ):
            raise
        advice = "Lower batch_size, image_size, max_examples or the network's size"
        print(f"nptn: error: out of memory: {str(error)[:500]}. {advice}", file=sys.stderr)
        return 1
    except (NptnError, OSError) as error:
        print(f"nptn: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


def launch_study(name: str) -> int:
    """Runs `nptn study NAME` with this process's flags."""
    return main(["study", name, *sys.argv[1:]])
