"""A run that may change nothing in service. The last one's files are in `ROOT/NAME/trial`, outside the log."""

from __future__ import annotations

from refit_pipelines.registry.events import Event, Version
from refit_pipelines.registry.record import Record
from refit_pipelines.registry.registry import MODEL, REPORT, TRIAL, Registry

_RECORD = f"{TRIAL}/record.json"


def finish_trial(registry: Registry, version: Version) -> Record:
    """Writes the record and the report that the version would have had. Its files are stored already."""
    from refit_pipelines.report.page import render

    state = registry.state()
    number = state.next_number
    state.apply(Event(type="version", versions=(number,), record=version))
    registry.store.create(f"{TRIAL}/{REPORT}", render(registry, state, number, trial=TRIAL).encode(errors="replace"))
    own = {
        "version": None,
        "status": "trial",
        "champion": False,
        "anchor": False,
        "saved_model": registry.store.location(f"{TRIAL}/{MODEL}"),
        "report": registry.store.location(f"{TRIAL}/{REPORT}"),
    }
    record = registry.record(state, number).model_copy(update=own)
    registry.store.create(_RECORD, record.to_json().encode())
    return record


def trial_record(registry: Registry) -> Record:
    return Record.from_json(registry.store.read(_RECORD))
