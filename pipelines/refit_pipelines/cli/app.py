"""The commands, and how each one ends."""

import errno
import json
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refit_models.errors import InputError
from refit_pipelines.cli.kubeflow import compile_job, deploy
from refit_pipelines.cli.options import AsJson, JobPath, Overrides, Root, Verbose, VersionOption

if TYPE_CHECKING:
    from refit_pipelines.job.config import Job
    from refit_pipelines.registry.registry import Registry

app = typer.Typer(
    help="Retrain a model, and ship it only when it is no worse than the one in service.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def open_job(path: Path, root: str | None, overrides: list[str] | None = None) -> tuple["Job", str, "Registry"]:
    from refit_pipelines.job import file

    return file.open_job(path, root, overrides or ())


@app.command()
def run(
    job_file: JobPath,
    root: Root = None,
    runner: Annotated[str, typer.Option(metavar="NAME", help="local, beam or kubeflow-local.")] = "local",
    workers: Annotated[int, typer.Option(min=1, max=1024, metavar="N", help="Processes for Beam and training.")] = 1,
    overrides: Overrides = None,
    as_of: Annotated[
        str | None, typer.Option(metavar="DATE|SPAN", help="Replay a past night: ignore later files.")
    ] = None,
    as_json: AsJson = False,
    force: Annotated[bool, typer.Option("--force", help="Train even if nothing has changed.")] = False,
    fail_on_reject: Annotated[bool, typer.Option("--fail-on-reject", help="Exit 3 if the model is rejected.")] = False,
    verbose: Verbose = False,
) -> None:
    """Ingest, train, evaluate, and promote or reject."""
    job, folder, registry = open_job(job_file, root, overrides)
    from refit_pipelines.runner.run import RUNNERS, run_job
    from refit_pipelines.terminal.display import terminal
    from refit_pipelines.terminal.summaries import show_run

    if runner not in RUNNERS:
        raise InputError(f"--runner {runner}: choose one of {', '.join(RUNNERS)}.")
    with terminal(verbose) as screen:
        record = run_job(job, folder, registry.root, runner, workers, force, as_of)
        if as_json:
            print(json.dumps(record), file=screen.stdout)
        else:
            show_run(screen.results, registry, record)
    if fail_on_reject and record.get("verdict", record["status"]) == "rejected":
        raise typer.Exit(3)


@app.command()
def predict(
    job_file: JobPath,
    input_path: Annotated[str, typer.Option("--input", metavar="FILE", help="Rows in the job's data format.")],
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="CSV, .jsonl or .parquet. Default: stdout.")
    ] = None,
    root: Root = None,
    version: VersionOption = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy an input column to the output.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, max=2**31 - 1, metavar="K", help="Recommendations for each row.")] = 10,
    explain: Annotated[bool, typer.Option("--explain", help="Add each feature's contribution (trees).")] = False,
    beam: Annotated[bool, typer.Option("--beam", help="Answer on Beam, with the job's `beam` options.")] = False,
    workers: Annotated[int, typer.Option(min=1, max=1024, metavar="N", help="Answer on Beam, in N processes.")] = 1,
    overrides: Overrides = None,
    verbose: Verbose = False,
) -> None:
    """Answer each row of a file with the champion, or any stored version."""
    job, folder, registry = open_job(job_file, root, overrides)
    from refit_pipelines.job.beam import beam_arguments
    from refit_pipelines.predict.output import write_answers
    from refit_pipelines.predict.stored_version import answers, input_file, stored_model
    from refit_pipelines.terminal.display import terminal

    file = input_file(job, folder, input_path)
    if output and os.path.realpath(output) == os.path.realpath(file.path):
        raise InputError("--output names the input file, which would be lost; give another name.")
    with terminal(verbose) as screen, stored_model(registry, version) as model:
        arguments = beam_arguments(job.beam if beam else {}, workers) if beam or workers > 1 else None
        kind, tables = answers(job, model, file, overrides or (), keep or (), top, explain, arguments)
        write_answers(tables, output, screen.stdout.buffer, kind.plain_text)  # type: ignore[attr-defined]


@app.command()
def history(job_file: JobPath, root: Root = None, as_json: AsJson = False) -> None:
    """List every version with its verdict and metrics."""
    _, _, registry = open_job(job_file, root)
    records = registry.records()
    if as_json:
        print(json.dumps(records))
    elif records:
        from refit_pipelines.terminal.display import plain_console
        from refit_pipelines.terminal.summaries import show_history

        show_history(plain_console(sys.stdout), records)
    else:
        print(f"No versions under {registry.root} yet; train one with `refit run`.")
    if held := registry.state().hold:
        print(f"Promotions are on hold since {held.time}. {held.reason}".strip(), file=sys.stderr)


@app.command()
def report(
    job_file: JobPath,
    root: Root = None,
    version: Annotated[int | None, typer.Option(metavar="N", help="Default: the newest.")] = None,
) -> None:
    """Print the path of a version's HTML report; in a terminal, open it too."""
    from refit_pipelines.report.stored import open_in_browser, stored_report

    _, _, registry = open_job(job_file, root)
    state = registry.state()
    name = stored_report(registry, state, (state.newest or registry.champion(state)) if version is None else version)
    print(registry.store.location(name))
    if sys.stdout.isatty():
        open_in_browser(registry, name)


@app.command()
def rollback(
    job_file: JobPath,
    root: Root = None,
    to: Annotated[int | None, typer.Option(metavar="N", help="Default: the champion's predecessor.")] = None,
) -> None:
    """Put an earlier version back in service."""
    from refit_pipelines.registry import actions

    print(f"Version {actions.rollback(open_job(job_file, root)[2], to).champion} is in service.")


@app.command()
def promote(
    job_file: JobPath,
    version: Annotated[int, typer.Option(metavar="N", help="A rejected version.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why; it goes into the history.")],
    root: Root = None,
) -> None:
    """Put a rejected version in service by hand."""
    from refit_pipelines.registry import actions

    print(f"Version {actions.promote(open_job(job_file, root)[2], version, reason).champion} is in service.")


@app.command()
def hold(
    job_file: JobPath,
    root: Root = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why; each verdict repeats it.")] = "",
) -> None:
    """Stop promoting. Runs go on training and judging."""
    from refit_pipelines.registry import actions

    actions.hold(open_job(job_file, root)[2], reason)
    print("Promotions are on hold.")


@app.command()
def resume(job_file: JobPath, root: Root = None) -> None:
    """Promote again after a hold."""
    from refit_pipelines.registry import actions

    actions.resume(open_job(job_file, root)[2])
    print("Promotions are on.")


@app.command()
def init(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Those named test or val are held out.")],
    kind: Annotated[str | None, typer.Option(metavar="K", help="Default: by the columns.")] = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict.")] = None,
    row: Annotated[str | None, typer.Option(metavar="COLUMN", help="A recommender's user column.")] = None,
    column: Annotated[str | None, typer.Option(metavar="COLUMN", help="A recommender's item column.")] = None,
    columns: Annotated[str | None, typer.Option(metavar="A,B,...", help="Names, for files with no header.")] = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="Default: UTF-8.")] = None,
    output: Annotated[Path, typer.Option(metavar="JOB", help="The job file to write.")] = Path("job.yaml"),
) -> None:
    """Look at the data and write a commented job file."""
    from refit_pipelines.init.drafting import Hints, write_job

    names = tuple(name.strip() for name in columns.split(",")) if columns else ()
    draft = write_job(files, output, Hints(kind and kind.lower(), label, row, column, names, encoding))
    for warning in draft.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    print(draft.text(), end="")
    print(f"Wrote {output}. Next: refit run {shlex.quote(str(output))}", file=sys.stderr)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a job file, for editors."""
    from refit_pipelines.job.schema import job_schema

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
    from refit_pipelines.demo import tell
    from refit_pipelines.terminal.display import terminal

    with terminal(verbose) as screen:
        tell(screen, folder)


def main(arguments: list[str] | None = None) -> None:
    """Exits 0 when done, whatever the verdict; 2 when the input is wrong; 1 for anything else."""
    try:
        app(arguments, prog_name="refit")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except Exception as error:
        if os.strerror(errno.ENOSPC) not in str(error) and "disk is full" not in str(error):
            raise
        print("Error: the disk is full. The champion is untouched; free some space and run again.", file=sys.stderr)
        sys.exit(1)
