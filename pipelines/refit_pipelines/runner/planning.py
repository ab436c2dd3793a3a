"""Freezes what a run depends on. It needs no TFX, so a run with nothing to do ends at once."""

from __future__ import annotations

import datetime
import json
import time
import uuid
from importlib import metadata
from typing import Any

from refit_components.data.files import digest_of, end_of_day, find_files
from refit_components.data.spec import TableSpec
from refit_components.events.files import find_logs
from refit_components.features.plan import PLAN_FILE, SlotPlan
from refit_components.gate.evidence import JobEdits
from refit_components.gate.spans import SpanVerdict
from refit_components.kind import kind_named, model_config
from refit_components.plan import ASSETS, STATISTICS_FILE, RunPlan, SpanHistory
from refit_components.runtime import user_code
from refit_components.validation.freshness import staleness, stopped_log
from refit_models.core.errors import InputError
from refit_pipelines.job.config import Job
from refit_pipelines.job.digests import digest, run_digests
from refit_pipelines.job.edits import edits_since
from refit_pipelines.registry.events import State
from refit_pipelines.registry.registry import JOB_FILE, MODEL, Registry

CACHE = "ingested"
"""In a work folder, the folder of the files that earlier runs parsed."""
QUERIES = "queries"
"""And that of the rows that the job's queries gave."""
_LABELLED_LATER_ROWS = 100_000  # a label is cheap to predict; a list or a translation is not
_LIBRARIES = (
    "tfx-refit",
    "tfx",
    "tensorflow",
    "keras",
    "apache-beam",
    "numba",
    "numpy",
    "pyarrow",
    "sacrebleu",
    "sentencepiece",
)


def make_plan(
    job: Job,
    folder: str,
    registry: Registry,
    state: State,
    force: bool = False,
    as_of: str | None = None,
    results: str | None = None,
) -> RunPlan:
    """Lists and hashes the job's files, and reads from the registry all that later steps need to know.

    `folder` is what the job's paths start from, and `results` is a folder for the rows of its queries.
    """
    if not kind_named(job.model.kind).run_fn:
        raise InputError(f"Refit does not train the kind {job.model.kind}. Run the pipeline that exports this model.")
    results = results or f"{work_folder(job, registry)}/{QUERIES}"
    files, logs = find_files(job.data, folder, as_of, results), find_logs(job.data, folder, results)
    libraries = library_versions()
    contents: list[Any] = [[(file.split, file.span, file.rows_digest or file.contents) for file in files]]
    contents.append(digest_of(job.model.located(folder).files()))
    if logs:
        contents.append({name: [file.rows_digest or file.contents for file in log] for name, log in logs.items()})
    if code := user_code.sources(job.code_references):
        contents.append(code)
    if accepted := sorted({digest for event in state.events for digest in event.spans}):
        contents.append(accepted)
    now = end_of_day(as_of, files) if as_of and job.data.time else None
    if as_of and not now and job.data.label_time and not job.data.label_delay:
        raise InputError("A span's number does not say which labels were known by then. Set data.label_delay too.")
    if now and (logs or job.data.label_delay or job.data.label_time or any(file.span is None for file in files)):
        contents.append(now)  # the date decides which rows of these files count
    digests = run_digests(job, contents, libraries, registry, state)
    if any(file.rows_digest for file in files):  # earlier releases knew a query's rows by the bytes of their file
        by_bytes = [[(file.split, file.span, file.contents) for file in files], *contents[1:]]
        digests = digests.or_earlier(run_digests(job, by_bytes, libraries, registry, state), state)
    newest = state.versions[state.newest] if state.newest else None

    pinned, edits, known_files = None, JobEdits(), []
    if state.champion:
        stored = registry.folder(state, state.champion)
        plan_file = f"{stored}/{MODEL}/{ASSETS}/{PLAN_FILE}"
        champion = SlotPlan.parse(registry.store.read(plan_file), registry.store.location(plan_file))
        if model_config(champion.model).roles().features == job.model.roles().features:
            pinned = _with_stamps(champion.table, registry, stored)
        made_from = json.loads(registry.store.read(f"{stored}/{JOB_FILE}"))
        if not made_from["files"]:
            raise InputError(
                f"The champion of {job.name} came from a pipeline of your own. Give this job another name."
            )
        edits = edits_since(job, made_from["job"], champion)
        known_files = [file["digest"] for file in made_from["files"] if file.get("used", True)]
    stale = None
    if as_of is None or any(file.dated for file in files):  # a span number says nothing of the time
        today = datetime.datetime.fromisoformat(f"{as_of}T00:00+00:00").timestamp() if as_of else time.time()
        stale = staleness(job.checks, files, today)
        # Logs that have not changed are not read, and still end where they did for the champion.
        if pinned and pinned.events and digests.repeats_newest and state.newest == state.champion:
            stale = stale or stopped_log(job.checks, pinned.events.logs, today)
    if stale and "stale" in job.checks.fail_on:
        raise InputError(stale)
    reference_rows, usual_rows = job.checks.reference_rows, kind_named(job.model.kind).reference_rows
    return RunPlan(
        files=files,
        logs=logs,
        run=new_run_id(),
        started=time.time(),
        fingerprint=digests.fingerprint,
        recipe=digests.recipe,
        libraries=libraries,
        unchanged=digests.repeats_newest and not force,
        forced=force,
        as_of=now,
        champion=state.champion,
        anchor=state.earlier_anchor,
        pinned=pinned,
        last_split=pinned.split if pinned else newest.split if newest and newest.kind == job.model.kind else None,
        stale=stale,
        final_fit="if blessed" if job.has_final_fit else "never",
        edits=edits,
        history=SpanHistory(
            known_files=tuple(known_files), condemned=_condemned_spans(state), accepted=tuple(accepted)
        ),
        reference_rows=usual_rows if reference_rows is None else reference_rows,
        later_rows=_LABELLED_LATER_ROWS if job.model.roles().label else usual_rows,
    )


def _with_stamps(table: TableSpec, registry: Registry, folder: str) -> TableSpec:
    """A version's columns with its stamps, which earlier releases did not record."""
    statistics = f"{folder}/{STATISTICS_FILE}"
    if table.stamps is not None or not registry.store.exists(statistics):
        return table
    from refit_components.data.stamps import stamps_in_statistics  # it imports Arrow, which a plan does without

    return table.model_copy(update={"stamps": stamps_in_statistics(table, registry.store.read(statistics))})


def _condemned_spans(state: State) -> dict[str, SpanVerdict]:
    """By digest, the spans that were spoilt or repeated when they were last judged."""
    latest = {span.digest: span for version in state.versions.values() for span in version.spans}
    condemned = {key: span for key, span in latest.items() if span.verdict in ("spoilt", "repeat")}
    for number in state.published:  # promoting a version by hand accepts the spans that it learnt
        for span in state.versions[number].spans:
            if span.used and span.verdict == "spoilt":
                condemned.pop(span.digest, None)
    return condemned


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}"


def library_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in _LIBRARIES}


def remote_folder(job: Job, registry: Registry) -> str | None:
    """With `beam.temp_location`, the job's own folder there: for what Beam's workers read and write."""
    if not (shared := job.beam.get("temp_location")):
        return None
    return f"{str(shared).rstrip('/')}/refit-{job.name}-{digest(registry.store.location())[:12]}"


def work_folder(job: Job, registry: Registry) -> str:
    """The folder for what the job's runs share, which outlasts a pod."""
    return remote_folder(job, registry) or registry.store.location("work")
