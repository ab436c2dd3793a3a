"""A job's state as a Prometheus text file."""

from __future__ import annotations

import contextlib
import datetime
import time
from collections.abc import Iterator
from pathlib import Path

from refit_pipelines.registry.events import State
from refit_pipelines.registry.registry import Registry

_STATUSES = ("promoted", "rejected", "unchanged", "failed")
_LAST_SUCCESS = "refit_last_success_timestamp_seconds"
_GAUGES = {
    "refit_last_run_timestamp_seconds": "When the last run ended.",
    "refit_last_run_status": "1 for the way in which the last run ended.",
    _LAST_SUCCESS: "When a run last ended without failing; 0 if none has.",
    "refit_promotions_held": "1 while promotions are on hold.",
    "refit_version": "The number of the champion and of the newest version.",
    "refit_version_timestamp_seconds": "When the version was trained.",
    "refit_version_warnings": "How many warnings its run gave.",
    "refit_version_run_seconds": "How long its run took.",
    "refit_metric": "Its metrics, on the eval data of its own run.",
}
_Sample = tuple[str, dict[str, str], float]


def write(path: str, registry: Registry, status: str) -> None:
    """The file is replaced whole, so a scrape never sees half of it."""
    from prometheus_client import CollectorRegistry, Gauge, write_to_textfile

    state = State()
    with contextlib.suppress(Exception):  # a registry that is out of reach may be the very failure to tell of
        state = registry.state()
    now = round(time.time())
    samples: list[_Sample] = [
        ("refit_last_run_timestamp_seconds", {}, now),
        (_LAST_SUCCESS, {}, _last_success(Path(path), state) if status == "failed" else now),
        *(("refit_last_run_status", {"status": name}, name == status) for name in _STATUSES),
        *_of_registry(state),
    ]
    collected, gauges = CollectorRegistry(), {}
    for name, labels, value in samples:
        labels = {"refit_job": registry.job, **labels}  # Prometheus keeps the label `job` for itself
        if name not in gauges:
            gauges[name] = Gauge(name, _GAUGES[name], list(labels), registry=collected)
        gauges[name].labels(**labels).set(value)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_to_textfile(path, collected)


def _of_registry(state: State) -> Iterator[_Sample]:
    if state.events:
        yield "refit_promotions_held", {}, state.hold is not None
    for role, number in (("champion", state.champion), ("newest", state.newest)):
        if number:
            version, labels = state.versions[number], {"role": role}
            yield "refit_version", labels, number
            yield "refit_version_timestamp_seconds", labels, _timestamp(state.created[number])
            yield "refit_version_warnings", labels, len(version.warnings)
            yield "refit_version_run_seconds", labels, version.seconds["total"]
            for metric, value in version.metrics.items():
                yield "refit_metric", {**labels, "metric": metric}, float("nan") if value is None else value


def _last_success(path: Path, state: State) -> float:
    """An unchanged run leaves no event in the log, so the old file may know of a later success."""
    from prometheus_client.parser import text_string_to_metric_families

    times = [_timestamp(created) for created in state.created.values()]
    with contextlib.suppress(OSError, ValueError):
        for family in text_string_to_metric_families(path.read_text()):
            times += [sample.value for sample in family.samples if sample.name == _LAST_SUCCESS]
    return max(times, default=0)


def _timestamp(created: str) -> float:
    return datetime.datetime.fromisoformat(created).timestamp()
