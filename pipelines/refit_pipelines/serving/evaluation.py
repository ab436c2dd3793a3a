"""Scores stored versions, as they are served, on a file that holds the right answers."""

from __future__ import annotations

import contextlib
import os
import pkgutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from refit_components.data.conditions import Comparison as Bound
from refit_components.data.conditions import condition_columns, condition_text, parse_condition, without_upper_bounds
from refit_components.data.config import DataConfig
from refit_components.data.examples import ExampleSet
from refit_components.data.files import DataFile, digest_of, locate
from refit_components.data.formats.choice import open_table
from refit_components.data.ingest.stages import ingest
from refit_components.data.reader import Reader, ReadOptions
from refit_components.data.spec import IngestRequest
from refit_components.data.values.dates import is_date
from refit_components.evaluation.comparison import Comparison
from refit_components.evaluation.measure import measure
from refit_components.evaluation.scoring import evaluator_for, score_examples
from refit_components.events.files import find_logs
from refit_components.gate.evidence import Estimate, Measurements
from refit_components.kind import kind_named
from refit_components.plan import RunPlan
from refit_components.runtime import progress
from refit_components.runtime.stages import Workers, data_threads
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_pipelines.job.config import Job
from refit_pipelines.registry.registry import Registry
from refit_pipelines.serving.batch import input_file
from refit_pipelines.serving.learnt_rows import learnt_share
from refit_pipelines.serving.stored_version import stored_model


def score_file(
    job: Job,
    folder: str,
    registry: Registry,
    numbers: Sequence[int],
    path: str,
    references: Sequence[str],
    systems: Sequence[str],
) -> Comparison:
    """Scores the versions `numbers`, and any other `systems`' translations, on the file at `path`.

    Each version reads the file with its own columns, so they may differ in features and in kind.
    """
    for number in numbers:
        registry.folder(registry.state(), number)
    file = input_file(job, folder, path)
    file = file.model_copy(update={"targets": tuple(locate(reference, os.getcwd()) for reference in references)})
    if systems:
        return _beside_systems(job, registry, numbers, file, systems)
    estimates: dict[int | str, dict[str, Estimate]] = {}
    meanings, learnt = {}, {}
    job = without_period(job, file)
    for number in numbers:
        with stored_model(registry, number) as model, with_events(job, folder, model, [file]) as (own,):
            estimates[number] = measure_on_file(job, {"candidate": model}, own).estimates["candidate"]
            meanings[number] = model.config.meaning(model.plan.classes)
            learnt[number] = learnt_share(registry, number, model, own, _reading(job, model, file))
    if len(set(meanings.values())) > 1:
        each = "; ".join(f"version {number} of {meaning or 'another thing'}" for number, meaning in meanings.items())
        progress.warn(f"Metrics of one name may not compare, as the versions speak of different things: {each}.")
    return Comparison(estimates=estimates, learnt=learnt)


@contextlib.contextmanager
def with_events(
    job: Job, folder: str, model: StoredModel, files: Sequence[DataFile], cutoff: int | None = None, cache: str = ""
) -> Iterator[Sequence[DataFile]]:
    """Yields the files with any features that the model has from logs. With `predict`, a `cutoff` makes the rows."""
    if not model.plan.table.events:
        yield files
        return
    with tempfile.TemporaryDirectory(prefix="refit-") as scratch:
        logs = find_logs(job.data, folder, scratch)
        from refit_components.events.extraction import Extraction  # DuckDB is an extra

        files = [file.model_copy(update={"digest": digest_of([file.path])}) for file in files]
        plan = RunPlan(files=tuple(files), logs=logs, pinned=model.plan.table)
        data = job.data.model_copy(update={"where": _reading(job, model, files[0]).where}) if files else job.data
        extraction = Extraction(plan, data, scratch, scratch, cache or f"{scratch}/cache", Workers(data_threads()))
        yield extraction.held_out(model.plan.table.label or "", cutoff)


def without_period(job: Job, file: DataFile) -> Job:
    """The job without the parts of `data.where` that end the training period, since a later file lies beyond them.

    Those are the upper bounds on a date, and those on a number, such as a year, that all the file's rows exceed.
    """
    data = job.data

    def ends_the_period(bound: Bound) -> bool:
        text, name = condition_text(bound), bound.column
        if name not in next(open_table(file, [name]).batches())[0].column_names:
            return False
        reading = ReadOptions(known=(name,), only=(), missing=data.missing, replace=data.replace, where=(text,))
        is_time = isinstance(bound.value, str) and is_date(bound.value)
        if not is_time and any(len(batch.rows) for batch in Reader(file, reading).batches()):
            return False
        progress.warn(f"data.where: {text} is taken for the end of the training period, and does not apply here.")
        return True

    where = tuple(filter(None, (without_upper_bounds(text, ends_the_period) for text in data.where)))
    return job.model_copy(update={"data": data.model_copy(update={"where": where})})


def _beside_systems(
    job: Job, registry: Registry, numbers: Sequence[int], file: DataFile, systems: Sequence[str]
) -> Comparison:
    """Has the kind compare the versions with files of other systems' output."""
    if not (compare := kind_named(job.model.kind).systems):
        raise InputError(f"--system takes a file of translations, and this job is of the kind {job.model.kind}.")
    with contextlib.ExitStack() as stack:
        models = {number: stack.enter_context(stored_model(registry, number)) for number in numbers}
        comparison: Comparison = pkgutil.resolve_name(compare)(job.model, file, models, systems)
    return comparison


def measure_on_file(job: Job, models: Mapping[str, StoredModel], file: DataFile) -> Measurements:
    """Measures `models["candidate"]` on a file, and compares it with `models["champion"]` if there is one."""
    model = models["candidate"]
    file = file.model_copy(update={"digest": digest_of([file.path, *file.targets])})
    request = IngestRequest(
        _reading(job, model, file), model.config.roles(), pinned=model.plan.table, held_out_only=True
    )
    return measure_on_files(request, [file], models)[0]


def measure_on_files(
    request: IngestRequest, files: Sequence[DataFile], models: Mapping[str, StoredModel], cache: str | None = None
) -> tuple[Measurements, int]:
    """The same for the rows that a request takes from several files. Also gives their number."""
    model, files = models["candidate"], [file.model_copy(update={"split": "eval"}) for file in files]
    with tempfile.TemporaryDirectory(prefix="refit-") as scratch:
        examples, outputs = Path(scratch, "examples"), Path(scratch, "outputs")
        if not (rows := ingest(request, files, examples, cache or Path(scratch, "cache"), Workers()).rows["eval"]):
            required = ", ".join(request.roles.required)
            raise InputError(f"No row of {files[0].path} has a value in {required} and meets data.where.")
        evaluator = evaluator_for(model.config, ExampleSet(examples), model)
        evaluator.needs_baseline = False
        total = score_examples(evaluator, models, outputs, Workers()).total
    return measure(total, evaluator.metrics(), evaluator.baseline_name), rows


def _reading(job: Job, model: StoredModel, file: DataFile) -> DataConfig:
    """How to read the file: the version's markers and replacements under the job's, and the conditions it can meet."""
    data, columns = job.data, model.plan.table.columns
    conditions = {text: condition_columns(parse_condition(text)) for text in data.where}
    known = [*model.config.roles().carried, *(name for names in conditions.values() for name in names)]
    present = next(open_table(file, [*known, *(column.name for column in columns)]).batches())[0].column_names
    replace = {column.name: column.replace | data.replace.get(column.name, {}) for column in columns}
    return DataConfig(
        train=file.path,
        eval=file.path,
        missing=tuple(dict.fromkeys([*columns[0].missing, *data.missing])),
        replace={name: pairs for name, pairs in (data.replace | replace).items() if pairs},
        where=tuple(text for text, names in conditions.items() if set(names) <= set(present)),
    )
