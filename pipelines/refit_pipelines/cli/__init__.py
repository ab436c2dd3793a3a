"""The command `refit`.

- `app`: the list of commands, those that need no job, and the exit codes.
- `training`: `run`, `evaluate`, `history` and `report`.
- `serving`: `predict`, `serve` and `export`.
- `registry`: `rollback`, `promote`, `accept`, `hold`, `resume` and `verify`.
- `kubeflow`: `compile` and `deploy`.
- `options`: the arguments that several commands share.

Each command imports what it needs in its own body, so that `--help` and the quick commands answer within a second. A
command's docstring is its help text.
"""

from refit_pipelines.cli.app import main

__all__ = ["main"]
