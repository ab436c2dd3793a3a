"""The commands that put a stored version to use."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from refit_models.errors import InputError
from refit_pipelines.cli.options import JobPath, Overrides, Root, Verbose, VersionOption, open_job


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
    query: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Ask a recommender: recommend, similar, score, history or audience."),
    ] = None,
    allow: Annotated[str | None, typer.Option(metavar="FILE", help="Recommend only the items that it lists.")] = None,
    ban: Annotated[str | None, typer.Option(metavar="FILE", help="Recommend none of the items that it lists.")] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each feature's contribution, or the item behind a recommendation.")
    ] = False,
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

    flags = {"query": query, "only_recommend_file": allow, "never_recommend_file": ban}
    stated = {key: value for key, value in flags.items() if value is not None}
    overrides = [
        *(overrides or ()),
        *(f"model.{key}={json.dumps(value, ensure_ascii=False)}" for key, value in stated.items()),
    ]
    file = input_file(job, folder, input_path)
    if output and os.path.realpath(output) == os.path.realpath(file.path):
        raise InputError("--output names the input file, which would be lost; give another name.")
    with terminal(verbose) as screen, stored_model(registry, version) as model:
        arguments = beam_arguments(job.beam if beam else {}, workers) if beam or workers > 1 else None
        kind, tables = answers(job, model, file, overrides or (), keep or (), top, explain, arguments)
        write_answers(tables, output, screen.stdout.buffer, kind.plain_text)  # type: ignore[attr-defined]
