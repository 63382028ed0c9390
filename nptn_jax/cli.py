"""The `nptn` command, and the call behind the launchers in experiments/."""

from nptn_jax._src.cli.main import launch_study, main

__all__ = ["launch_study", "main"]
