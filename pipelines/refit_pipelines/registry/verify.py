"""Checks a registry as a whole: all of it for `refit verify`, and before a run what that run depends on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from refit_components.runtime import progress
from refit_models.core.errors import InputError
from refit_pipelines.registry import integrity
from refit_pipelines.registry.events import State
from refit_pipelines.registry.lost_events import account_for_lost_events, find_lost_events, unlogged_runs
from refit_pipelines.registry.registry import MODEL, Registry
from refit_pipelines.registry.serving_copy import publish, serving_fault


@dataclass
class Inspection:
    """What `refit verify` finds. Only faults make it fail."""

    faults: list[str] = field(default_factory=list)
    """Each with its remedy."""
    notes: list[str] = field(default_factory=list)


def ready_state(registry: Registry) -> State:
    """The state that a run starts from, once its root is proven, its champion whole, and `serving` as the log says.

    In this state alone, the champion stands in for a damaged anchor.
    """
    registry.store.check_create()
    state = registry.state()
    if state.champion is None and (lost := find_lost_events(registry, state)).serving and _is_current(registry, state):
        raise InputError(
            f"{lost} It names no champion, so a candidate would replace the model in service unjudged. Restore "
            f"{registry.store.location('log')} from a backup, or start afresh with `refit verify JOB --repair`."
        )
    logged, state = len(state.events), account_for_lost_events(registry)
    if state.champion:
        integrity.require_whole(registry, state, state.champion)
    state = publish(registry, state)
    for repair in state.repairs_after(logged):
        progress.warn(repair)
    return _without_a_damaged_anchor(registry, state)


def unrepaired_state(registry: Registry) -> State:
    """The state that a run starts from if it may write neither to the log nor to `serving`."""
    state = registry.state()
    if state.champion:
        integrity.require_whole(registry, state, state.champion)
    return _without_a_damaged_anchor(registry, state)


def _without_a_damaged_anchor(registry: Registry, state: State) -> State:
    if state.anchor and state.anchor != state.champion and (found := integrity.damage(registry, state, state.anchor)):
        fault = integrity.described(registry, state, state.anchor, found)
        progress.warn(f"{fault} Until then, candidates are compared with the champion alone.")
        state.anchor = state.champion
    return state


def examine(registry: Registry) -> Inspection:
    """Checks the whole registry, and writes nothing.

    It starts again if the log grows meanwhile, as a run's doings would pass for faults.
    """
    while True:
        inspection = _inspect(registry, state := registry.state())
        if not inspection.faults or _is_current(registry, state):
            return inspection


def repairs(registry: Registry) -> Iterator[str]:
    """Makes each repair that needs no decision, and says what it did. It deletes nothing."""
    logged = len(registry.state().events)
    state = account_for_lost_events(registry)
    yield from state.repairs_after(logged)
    for number in _stored(state):
        found = integrity.damage(registry, state, number)
        for name, copy in integrity.whole_copies(registry, state, number, found).items() if found else ():
            registry.store.replace(copy, f"{registry.folder(state, number)}/{name}")
            yield f"Restored {name} of version {number} from {copy}."
    if state.champion and serving_fault(registry, state) and _has_whole_model(registry, state, state.champion):
        state = publish(registry, state)
        yield f"Published version {state.champion} as serving/{state.serving}."


def _inspect(registry: Registry, state: State) -> Inspection:
    inspection = Inspection()
    if lost := find_lost_events(registry, state):
        inspection.faults.append(
            f"{lost} Restore the log from a backup, or accept the loss with `refit verify JOB --repair`."
        )
    for number in _stored(state):
        if found := integrity.damage(registry, state, number):
            inspection.faults.append(integrity.described(registry, state, number, found))
    if state.champion and lost.serving:
        stale = f"The serving copy serving/{lost.serving} is stale: it hides version {state.champion}, the champion."
    else:
        stale = serving_fault(registry, state) or ""
    if stale:
        inspection.faults.append(f"{stale} `refit verify JOB --repair` publishes a whole champion again.")

    if older := [str(number) for number in _stored(state) if not state.versions[number].digests]:
        inspection.notes.append(
            f"An earlier Refit stored version {', '.join(older)} without digests: a file that is missing or cut off "
            "is found there, but not every change."
        )
    inspection.notes += [
        f"versions/{run} has no event: its run is under way or was killed. After a day, a run deletes it."
        for run in unlogged_runs(registry, state)
        if run not in lost.runs
    ]
    if not state.versions:
        inspection.notes.append("There are no versions yet.")
    return inspection


def _stored(state: State) -> list[int]:
    """The versions that should still have their files."""
    return [number for number in state.versions if number not in state.cleared]


def _has_whole_model(registry: Registry, state: State, number: int) -> bool:
    return not integrity.damage(registry, state, number, within=f"{MODEL}/")


def _is_current(registry: Registry, state: State) -> bool:
    """Whether no event has been logged since `state` was read."""
    return len(registry.state().events) == len(state.events)
