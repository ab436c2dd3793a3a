"""The arguments and options that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from refit_pipelines.job.config import Job
    from refit_pipelines.registry.registry import Registry

JobPath = Annotated[
    Path,
    typer.Argument(
        metavar="JOB", help="The job file. Commands that train nothing also take a job's name.", show_default=False
    ),
]
Root = Annotated[
    str | None,
    typer.Option(
        envvar="REFIT_ROOT", metavar="DIR", help="Folder or URL of the registry. Default: .refit beside the job file."
    ),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a job key, such as model.trees=50.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]
VersionOption = Annotated[int | None, typer.Option(metavar="N", help="Default: the champion.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show what the libraries log.")]


def open_job(
    path: Path, root: str | None, overrides: list[str] | None = None, needs_file: bool = False
) -> tuple["Job", str, "Registry"]:
    """Gives the job, its folder and its registry. The job file's module is imported only now, for `--help`."""
    from refit_pipelines.job import file

    return file.open_job(path, root, overrides or (), needs_file)


def open_to_answer(path: Path, root: str | None, overrides: list[str] | None) -> tuple["Job", str, "Registry"]:
    """The same, for a command that asks a stored version."""
    from refit_pipelines.job import file

    return file.open_to_answer(path, root, overrides or ())
