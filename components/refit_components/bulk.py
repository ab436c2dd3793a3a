"""Answers a file in parts, on several workers."""

from __future__ import annotations

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from refit_components import locations, progress
from refit_components.answering import Question, Share
from refit_components.data.parts import sent_file
from refit_components.stored_model import StoredModel
from refit_components.workers import Workers

Answer = Callable[[Question], Iterator[pa.Table]]


def answer_in_bulk(answer: Answer, question: Question, workers: Workers) -> Iterator[pa.Table]:
    """The tables of `answer(question)`, in order."""
    with progress.collected() as warned, tempfile.TemporaryDirectory(prefix="refit-") as local:
        shares = question.shares(workers)
        sent = {"model": StoredModel(workers.sent(question.model.path)), "file": sent_file(question.file, workers)}
        with workers.receiving(local) as folder:
            work = functools.partial(_answer_share, answer, dataclasses.replace(question, **sent), folder)  # type: ignore[arg-type]
            warnings = workers.map(work, shares)
        for warning in (warning for some in warnings for warning in some if warning not in warned):
            progress.warn(workers.with_own_paths(warning))
        for path in sorted(Path(local).glob("*.arrow")):
            with pa.ipc.open_stream(str(path)) as batches:
                yield from (pa.Table.from_batches([batch]) for batch in batches)


def _answer_share(answer: Answer, question: Question, folder: str, share: Share) -> list[str]:
    """Returns the warnings, which a worker in another process cannot show."""
    with progress.collected() as warnings:
        # A file for each table, since the kept columns of JSON Lines may change their type along the way.
        for number, table in enumerate(answer(dataclasses.replace(question, share=share))):
            name = f"{share.first_row:015d}-{number:09d}.arrow"
            with locations.storing(folder, name) as path, pa.ipc.new_stream(path, table.schema) as writer:
                writer.write_table(table)
    return warnings
