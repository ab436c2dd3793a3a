"""`refit predict` for a catalog of messages: fills its empty entries, and changes nothing else."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from refit_components.data.files import DataFile, expand
from refit_components.data.formats.choice import format_of, open_catalogs, require_one_language
from refit_components.data.formats.messages import Catalog
from refit_components.runtime import progress
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_pipelines.job.config import Job


def fill_catalog(
    job: Job,
    folder: str,
    model: StoredModel,
    files: Sequence[DataFile],
    output: Path | None,
    answer: Callable[[list[DataFile]], Iterator[pa.Table]],
) -> tuple[bytes, str] | None:
    """Returns the filled catalog and a sentence on it, or None if the input is no catalog.

    `answer` gives the model's answers for other files.
    """
    if not (catalogs := open_catalogs(files)):
        if output and format_of(DataFile(path=output.name)) in ("po", "xliff"):
            raise InputError("--output: only a catalog that is given as --input can be filled.")
        return None
    spec, form = model.config.input_spec(model.plan.table, model.config), format_of(files[0])
    if not spec.lines:
        raise InputError(f"{files[0].path} is a catalog of messages, which only a translator can fill.")
    if len(files) > 1:
        raise InputError("--input: give one catalog at a time.")
    if output and output.suffix and format_of(DataFile(path=output.name)) != form:
        raise InputError(f"--output: a filled catalog keeps its format. Name a .{form} file.")
    require_one_language(_training_catalog(job, folder) | catalogs)
    (catalog,) = catalogs.values()
    empty = [one for one in catalog.messages if one.source.strip() and not one.target]
    sources = list(dict.fromkeys(one.source for one in empty))
    sound: dict[str, str] = {}
    if sources:
        with tempfile.TemporaryDirectory(prefix="refit-") as scratch, progress.withheld():
            pq.write_table(pa.table({spec.columns[0].name: sources}), path := f"{scratch}/sources.parquet")
            rows = [row for table in answer([DataFile(path=path)]) for row in table.to_pylist()]
        if "lost" not in rows[0]:
            raise InputError("This version cannot keep placeholders whole. Train a new one, with `refit run`.")
        sound = {source: row["translation"] for source, row in zip(sources, rows, strict=True) if not row["lost"]}
    contents, count = catalog.filled([None if one.target else sound.get(one.source) for one in catalog.messages])
    if count < len(empty):
        example = next((f", such as {source[:80]!r}" for source in sources if source not in sound), "")
        progress.warn(f"{len(empty) - count:,} string(s) could not be translated whole, and stay empty{example}.")
    same = sum(sound.get(one.source) == one.source for one in empty)
    copies = f" {same:,} came out as their source." if same else ""
    return contents, f"Filled {count:,} of {len(empty):,} empty strings, and marked them for review.{copies}"


def _training_catalog(job: Job, folder: str) -> dict[str, Catalog]:
    """Returns the job's first file, which tells its language, if that is a catalog and within reach here."""
    with contextlib.suppress(InputError):
        return open_catalogs(expand(job.data, job.data.train[0], "train", folder)[:1])
    return {}
