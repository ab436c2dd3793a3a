"""The commands that put a stored version to use."""

import enum
import os
import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from refit_components.runtime.requirements import require_extra
from refit_models.core.errors import InputError
from refit_pipelines.cli.options import JobPath, Overrides, Root, Verbose, VersionOption, open_job, open_to_answer


class ExportFormat(str, enum.Enum):
    """The formats of `refit export`. Each is also the name of an extra."""

    onnx = "onnx"
    ctranslate2 = "ctranslate2"
    mlflow = "mlflow"


def predict(
    job_file: JobPath,
    input_path: Annotated[str, typer.Option("--input", metavar="FILE", help="A file, a folder, or - for stdin.")],
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="CSV, .jsonl or .parquet. Default: stdout.")
    ] = None,
    root: Root = None,
    version: VersionOption = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy an input column to the output.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, max=2**31 - 1, metavar="K", help="Recommendations for each row.")] = 10,
    query: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Ask a recommender: recommend, similar, score, history or audience."),
    ] = None,
    allow: Annotated[list[str] | None, typer.Option(metavar="FILE", help="Recommend only what it lists.")] = None,
    ban: Annotated[list[str] | None, typer.Option(metavar="FILE", help="Recommend nothing that it lists.")] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each feature's contribution, or the item behind a recommendation.")
    ] = False,
    shap: Annotated[bool, typer.Option("--shap", help="For trees: --explain, with exact Shapley values.")] = False,
    leaves: Annotated[bool, typer.Option("--leaves", help="For trees: add the leaf of each tree.")] = False,
    beam: Annotated[bool, typer.Option("--beam", help="Answer on Beam, with the job's `beam` options.")] = False,
    workers: Annotated[int, typer.Option(min=1, max=1024, metavar="N", help="Answer on Beam, in N processes.")] = 1,
    overrides: Overrides = None,
    verbose: Verbose = False,
) -> None:
    """Answer each row of a file with the champion, or any stored version."""
    job, folder, registry = open_to_answer(job_file, root, overrides)
    from refit_pipelines.job.beam import beam_arguments
    from refit_pipelines.report.terminal import terminal
    from refit_pipelines.serving.batch import answers, flag_overrides, input_files
    from refit_pipelines.serving.output import write_answers
    from refit_pipelines.serving.stored_version import stored_model, training_statistics

    flags = {
        "--query": query,
        "--allow": _once("--allow", allow),
        "--ban": _once("--ban", ban),
        "--shap": "shap" if shap else None,
        "--leaves": leaves or None,
    }
    version = registry.champion(registry.state()) if version is None else version
    with (
        terminal(verbose) as screen,
        stored_model(registry, version) as model,
        input_files(job, folder, input_path) as files,
    ):
        if output and os.path.realpath(output) in (os.path.realpath(file.path) for file in files):
            raise InputError("--output names the input file, which would be lost; give another name.")
        statistics = training_statistics(registry, version)
        arguments = beam_arguments(job.beam if beam else {}, workers) if beam or workers > 1 else None
        settings = [*(overrides or ()), *flag_overrides(model, flags)]
        inputs, tables = answers(job, model, files, settings, keep or (), top, explain or shap, arguments, statistics)
        write_answers(tables, output, screen.stdout.buffer, inputs.lines)  # type: ignore[attr-defined]


def serve(
    job_file: JobPath,
    host: Annotated[str, typer.Option(metavar="H", help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="P", help="0 is any free one.")] = 8501,
    log_requests: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write rows and answers there, as Parquet.")
    ] = None,
    root: Root = None,
    overrides: Overrides = None,
    verbose: Verbose = False,
) -> None:
    """Serve the champion over HTTP, following promotions and rollbacks."""
    job, _, registry = open_to_answer(job_file, root, overrides)
    require_extra("serve")
    registry.champion(registry.state())  # refused before TensorFlow's import
    from refit_pipelines.report.terminal import terminal
    from refit_pipelines.runner.importing import resolve_heavy

    with terminal(verbose) as screen:
        serving = resolve_heavy("refit_pipelines.serving.server:serving")
        with serving(job, registry, host, port, overrides or (), log_requests) as url:
            stop = threading.Event()
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: stop.set())
            screen.messages.print(f"Serving {job.name} at {url}")
            while not stop.wait(0.2):  # a signal that reaches another thread does not end a wait
                pass


def export(
    job_file: JobPath,
    format_: Annotated[ExportFormat, typer.Option("--format", help="For trees, for translators, or for any kind.")],
    output: Annotated[Path, typer.Option(metavar="PATH", help="A file for ONNX, and otherwise a new folder.")],
    root: Root = None,
    version: VersionOption = None,
    verbose: Verbose = False,
) -> None:
    """Write the champion, or any stored version, in another runtime's format."""
    job, _, registry = open_job(job_file, root)
    require_extra(format_.value)
    from refit_pipelines.export import write_export
    from refit_pipelines.report.terminal import terminal
    from refit_pipelines.serving.stored_version import stored_model

    with terminal(verbose) as screen, stored_model(registry, version) as model:
        checked = write_export(job, model, format_.value, output)
        screen.messages.print(f"Wrote {output}. {checked}")


def _once(flag: str, files: list[str] | None) -> str | None:
    """The file of a flag that may be given only once.

    As with other options the last would win, and the items that the other files ban would be served.
    """
    if files and len(files) > 1:
        raise InputError(f"{flag} takes one file; join the {len(files)} lists.")
    return files[0] if files else None
