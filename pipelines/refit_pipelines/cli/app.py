"""The list of commands, those that need no job, and how each one ends."""

import errno
import json
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from refit_models.core.errors import InputError
from refit_pipelines.cli import registry, serving, training
from refit_pipelines.cli.kubeflow import compile_job, deploy
from refit_pipelines.cli.options import Verbose

_DISK_FULL = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "disk is full")  # the last is SQLite's
_INTERRUPTED = 130  # the exit code that Typer makes of Ctrl-C

app = typer.Typer(
    help="Retrain a model, and ship it only when it is no worse than the one in service.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


app.command()(training.run)
app.command()(training.backtest)
app.command()(training.evaluate)
app.command()(training.history)
app.command()(training.report)

app.command()(serving.predict)
app.command()(serving.features)
app.command()(serving.serve)
app.command()(serving.export)

app.command()(registry.rollback)
app.command()(registry.promote)
app.command()(registry.accept)
app.command()(registry.hold)
app.command()(registry.resume)
app.command()(registry.verify)


@app.command()
def init(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="Data files, or a folder. Those named test or val are held out."),
    ],
    kind: Annotated[str | None, typer.Option(metavar="K", help="Default: by the columns.")] = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict.")] = None,
    row: Annotated[str | None, typer.Option(metavar="COLUMN", help="A recommender's user, or a log's key.")] = None,
    column: Annotated[str | None, typer.Option(metavar="COLUMN", help="A recommender's item column.")] = None,
    within: Annotated[
        str | None, typer.Option(metavar="30d", help="For a log: predict who has an event within this time.")
    ] = None,
    columns: Annotated[str | None, typer.Option(metavar="A,B,...", help="Names, for files with no header.")] = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="Default: UTF-8.")] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="Of a workbook that has several.")] = None,
    output: Annotated[Path, typer.Option(metavar="JOB", help="The job file to write.")] = Path("job.yaml"),
) -> None:
    """Look at the data and write a commented job file."""
    from refit_pipelines.init.job_file import Hints, write_job
    from refit_pipelines.report.terminal import printable

    names = tuple(name.strip() for name in columns.split(",")) if columns else ()
    draft = write_job(files, output, Hints(kind and kind.lower(), label, row, column, names, encoding, sheet, within))
    for warning in draft.warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)
    print(draft.text(), end="")
    print(f"Wrote {output}. Next: refit run {shlex.quote(str(output))}", file=sys.stderr)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a job file, for editors."""
    from refit_pipelines.job.file import job_schema

    print(json.dumps(job_schema(), indent=1))


app.command("compile")(compile_job)
app.command()(deploy)


@app.command()
def demo(
    folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the files here. Default: a temporary folder.")
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Run a whole retraining story, with no network and no files of yours."""
    from refit_pipelines.demo import run_demo
    from refit_pipelines.report.terminal import terminal

    with terminal(verbose) as screen:
        run_demo(screen, folder)


def main(arguments: list[str] | None = None) -> None:
    """Runs a command. It exits 0 when done, whatever the verdict; 2 when the input is wrong; 1 for anything else."""
    try:
        app(arguments, prog_name="refit")
    except SystemExit as end:
        if end.code == _INTERRUPTED:
            print("Interrupted. Nothing stored is damaged, and a run goes on from where it was.", file=sys.stderr)
        raise
    except InputError as error:
        from refit_pipelines.report.terminal import printable

        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except Exception as error:
        from refit_pipelines.registry.serving_copy import PublishError

        if isinstance(error, PublishError):
            print(f"Error: {error}", file=sys.stderr)
        elif any(words in str(error) for words in _DISK_FULL):
            print("Error: the disk is full. Nothing stored is damaged; free some space and run again.", file=sys.stderr)
        else:
            raise
        sys.exit(1)
