"""A run that may change nothing in service. The last one's files are in `ROOT/NAME/trial`, outside the log."""

from __future__ import annotations

import json
from typing import Any

from refit_pipelines.registry.events import Event, Version
from refit_pipelines.registry.registry import MODEL, REPORT, TRIAL, Registry

_RECORD = f"{TRIAL}/record.json"


def finish_trial(registry: Registry, version: Version) -> dict[str, Any]:
    """Writes the record and the report that the version would have had. Its files are stored already."""
    from refit_pipelines.report.page import render

    state = registry.state()
    number = state.next_number
    state.apply(Event(type="version", versions=(number,), record=version))
    registry.store.create(f"{TRIAL}/{REPORT}", render(registry, state, number, trial=TRIAL).encode(errors="replace"))
    record = registry.record(state, number) | {
        "version": None,
        "status": "trial",
        "verdict": version.status,
        "champion": False,
        "anchor": False,
        "saved_model": registry.store.location(f"{TRIAL}/{MODEL}"),
        "report": registry.store.location(f"{TRIAL}/{REPORT}"),
    }
    registry.store.create(_RECORD, json.dumps(record).encode())
    return record


def trial_record(registry: Registry) -> dict[str, Any]:
    return dict(json.loads(registry.store.read(_RECORD)))
