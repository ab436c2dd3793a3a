"""The commands that train and judge, and those that show what came of it."""

import json
import sys
from typing import Annotated

import typer

from refit_models.core.errors import InputError
from refit_pipelines.cli.options import AsJson, JobPath, Overrides, Root, Verbose, open_job


def run(
    job_file: JobPath,
    root: Root = None,
    runner: Annotated[str, typer.Option(metavar="NAME", help="local, beam or kubeflow-local.")] = "local",
    workers: Annotated[int, typer.Option(min=1, max=1024, metavar="N", help="Processes for Beam and training.")] = 1,
    overrides: Overrides = None,
    as_of: Annotated[
        str | None, typer.Option(metavar="DATE|SPAN", help="Replay a past night: ignore later files, rows and labels.")
    ] = None,
    as_json: AsJson = False,
    force: Annotated[bool, typer.Option("--force", help="Train even if nothing has changed.")] = False,
    fail_on_reject: Annotated[bool, typer.Option("--fail-on-reject", help="Exit 3 if the model is rejected.")] = False,
    no_promote: Annotated[
        bool, typer.Option("--no-promote", help="Train and judge, but add no version and change nothing in service.")
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Ingest, train, evaluate, and promote or reject."""
    job, folder, registry = open_job(job_file, root, overrides, needs_file=True)
    from refit_pipelines.report.summaries import show_run
    from refit_pipelines.report.terminal import terminal
    from refit_pipelines.runner.run import RUNNERS, run_job

    if runner not in RUNNERS:
        raise InputError(f"--runner {runner}: choose one of {', '.join(RUNNERS)}.")
    with terminal(verbose) as screen:
        record = run_job(job, folder, registry.root, runner, workers, force, as_of, trial=no_promote)
        if as_json:
            print(record.to_json(), file=screen.stdout)
        else:
            show_run(screen.results, registry, record)
    if fail_on_reject and record.verdict == "rejected":
        raise typer.Exit(3)


def backtest(
    job_file: JobPath,
    first: Annotated[str, typer.Option("--from", metavar="DATE|SPAN", help="The first night.")],
    every: Annotated[str, typer.Option(metavar="TIME|SPANS", help="From one night to the next, such as 7d.")],
    last: Annotated[
        str | None,
        typer.Option("--to", metavar="DATE|SPAN", help="The last night. Default: the last that data follows."),
    ] = None,
    root: Root = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Replay the job over its history, and score what it would have served."""
    job, folder, registry = open_job(job_file, root, overrides, needs_file=True)
    from refit_pipelines.backtest import backtest
    from refit_pipelines.report.stored import stored_backtest
    from refit_pipelines.report.summaries import show_backtest
    from refit_pipelines.report.terminal import terminal

    with terminal(verbose) as screen:
        result = backtest(job, folder, first, every, last)
        page = stored_backtest(registry.root, result)
        if as_json:
            print(json.dumps([night.model_dump() for night in result.nights]), file=screen.stdout)
        else:
            show_backtest(screen.results, result, page)


def evaluate(
    job_file: JobPath,
    input_path: Annotated[str, typer.Option("--input", metavar="FILE", help="Labelled rows in the job's data format.")],
    versions: Annotated[
        list[int] | None, typer.Option("--version", metavar="N", help="May be repeated. Default: the champion.")
    ] = None,
    references: Annotated[
        list[str] | None, typer.Option("--reference", metavar="FILE", help="For plain text: its translation.")
    ] = None,
    systems: Annotated[
        list[str] | None, typer.Option("--system", metavar="FILE", help="Another translator's output, to score too.")
    ] = None,
    root: Root = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Score stored versions, and other translators' output, side by side on a labelled file."""
    job, folder, registry = open_job(job_file, root, overrides)
    from refit_pipelines.report.summaries import scores_as_json, show_scores
    from refit_pipelines.report.terminal import terminal
    from refit_pipelines.serving.evaluation import score_file

    if not versions:
        state = registry.state()
        versions = [] if systems and not state.champion else [registry.champion(state)]
    with terminal(verbose) as screen:
        numbers = list(dict.fromkeys(versions))
        scores = score_file(job, folder, registry, numbers, input_path, references or (), systems or ())
        if as_json:
            print(json.dumps(scores_as_json(scores)), file=screen.stdout)
        else:
            show_scores(screen.results, scores)


def history(job_file: JobPath, root: Root = None, as_json: AsJson = False) -> None:
    """List every version with its verdict and metrics."""
    _, _, registry = open_job(job_file, root)
    records = registry.records()
    if as_json:
        print(json.dumps([record.as_dict() for record in records]))
    elif records:
        from refit_pipelines.report.summaries import show_history
        from refit_pipelines.report.terminal import plain_console

        show_history(plain_console(sys.stdout), records)
    else:
        print(f"No versions under {registry.root} yet; train one with `refit run`.")
    if held := registry.state().hold:
        print(f"Promotions are on hold since {held.time}. {held.reason}".strip(), file=sys.stderr)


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
