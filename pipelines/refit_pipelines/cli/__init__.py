"""The command `refit`. It may import all the rest; a command does so itself, so that the quick ones stay quick."""

from refit_pipelines.cli.app import main

__all__ = ["main"]
