"""Everything that changes a registry. Each is one event, decided against the state that it follows."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Callable, Sequence

from refit_components.gate import rules
from refit_components.gate.evidence import Evidence, RegistryState
from refit_components.runtime.storage import DRAFTS
from refit_models.core.errors import InputError
from refit_pipelines.registry import integrity
from refit_pipelines.registry.events import Event, State, Version
from refit_pipelines.registry.lost_events import account_for_lost_events, find_lost_events, unlogged_runs
from refit_pipelines.registry.registry import AFTER_THE_EVENT, NUMBER, RUN_NAME, Registry
from refit_pipelines.registry.serving_copy import is_published, publish, superseded_copies

_ABANDONED = 24 * 3600  # seconds after which drafts, and a version without an event, are those of a killed run


def add_version(registry: Registry, version: Version, evidence: Evidence, forced: bool) -> State:
    """Logs a version with the gate's verdict, and publishes it if it is promoted.

    The verdict is given here, against the very state that the event follows, so that nothing can overtake it. A
    duplicate of a run that just finished adds nothing. All of the version's files must be in its folder by now, as
    their digests go into the event.
    """
    folder = f"versions/{version.run}"
    digests = integrity.digests_of(registry.store, folder)

    def decide(state: State) -> Event | None:
        if state.has(version.run):
            return None
        if state.repeats(version.fingerprint) and not forced:
            return None
        number = state.next_number
        verdict = rules.decide(dataclasses.replace(evidence, registry=_for_the_gate(state, version)))
        # Repairs join the next version's warnings, where the report and the webhook show them.
        previous = max((index for index, event in enumerate(state.events) if event.record), default=0)
        warnings = tuple(dict.fromkeys([*state.repairs_after(previous), *version.warnings]))
        record = version.judged(verdict, number).model_copy(update={"warnings": warnings, "digests": digests})
        return Event(id=version.run, type="version", versions=(number,), record=record)

    account_for_lost_events(registry)
    state = registry.append(decide)
    number = next((number for number, logged in state.versions.items() if logged.run == version.run), None)
    if number is None or number in state.cleared:
        return state
    with contextlib.suppress(OSError):  # should the event be lost, the report is evidence of it too
        registry.store.create(f"{folder}/{NUMBER}", str(number).encode())
    return publish(registry, state) if state.champion in (number, state.versions[number].returns_to or 0) else state


def _for_the_gate(state: State, version: Version) -> RegistryState:
    withdrawn = (number for number in sorted(state.withdrawn) if state.versions[number].recipe == version.recipe)
    return RegistryState(state.champion, state.hold.reason if state.hold else None, next(withdrawn, None))


def rollback(registry: Registry, to: int | None) -> State:
    """Returns to the champion's predecessor, or to the version `to`, which must have served."""

    def decide(state: State) -> Event | None:
        champion = registry.champion(state)
        if to in (None, champion) and _was_cut_off(registry, state, "rollback"):
            return None
        if to is None and not state.predecessors:
            raise InputError(f"There is no stored version that was in service before version {champion}.")
        if to is None and (gone := state.succession[state.succession.index(state.predecessors[0]) + 1 : -1]):
            raise InputError(
                f"The files of the version that served before, {gone[-1]}, were cleared by `keep`. The newest that is "
                f"left is {state.predecessors[0]}; `refit rollback JOB --to {state.predecessors[0]}` returns to it."
            )
        number = state.predecessors[0] if to is None else to
        registry.folder(state, number)
        if number == champion:
            raise InputError(f"Version {number} is in service already.")
        if number not in state.published:
            raise InputError(f"Version {number} was rejected; to serve it anyway, use `refit promote` with a reason.")
        integrity.require_whole(registry, state, number)
        return Event(type="rollback", versions=(number,))

    # The person means the version before the one that they see serving, and the log may never have heard of that one.
    if to is None and (lost := find_lost_events(registry, registry.state())):
        raise InputError(f"{lost} Run `refit verify JOB --repair` first, or name a version with --to.")
    return _change_champion(registry, decide)


def promote(registry: Registry, number: int, reason: str) -> State:
    """Serves a version that the gate rejected."""

    def decide(state: State) -> Event | None:
        registry.folder(state, number)
        if number == state.champion and _was_cut_off(registry, state, "promote"):
            return None
        if not reason.strip():
            raise InputError("--reason: say why this version should serve despite its verdict.")
        if number in state.published:
            raise InputError(f"Version {number} has been in service; `refit rollback JOB --to {number}` returns to it.")
        for finding in state.versions[number].findings:
            if finding.code == "unservable":  # the one reason that a person cannot overrule
                raise InputError(f"Version {number} cannot be promoted. {finding.sentence} {finding.remedy}")
        integrity.require_whole(registry, state, number)
        return Event(type="promote", versions=(number,), reason=reason)

    return _change_champion(registry, decide)


def _change_champion(registry: Registry, decide: Callable[[State], Event | None]) -> State:
    account_for_lost_events(registry)
    return publish(registry, registry.append(decide))


def _was_cut_off(registry: Registry, state: State, command: str) -> bool:
    """Whether that command made the champion and never got it to `serving`, so that repeating it is a retry."""
    changes = [
        event.type
        for event in state.events
        if event.type in ("rollback", "promote")
        or (event.record and (event.record.status == "promoted" or event.record.returns_to))
    ]
    return changes[-1] == command and not is_published(registry, state)


def accept(registry: Registry, name: str, reason: str) -> State:
    """Lets later runs train on a span that the newest version left out."""

    def decide(state: State) -> Event:
        spans = state.versions[state.newest].spans if state.newest else ()
        left_out = {span.name: span for span in spans if span.name and span.verdict in ("spoilt", "repeat")}
        if name not in left_out:
            listed = f"It is one of {', '.join(left_out)}" if left_out else "The last run found none spoilt or repeated"
            raise InputError(f"--span {name}: there is no such span to accept. {listed}.")
        if not reason.strip():
            raise InputError("--reason: say why this span should be trained on despite its verdict.")
        return Event(type="accept", spans=(left_out[name].digest,), reason=reason)

    return registry.append(decide)


def hold(registry: Registry, reason: str) -> State:
    """Rejects every new version, until `resume`."""
    account_for_lost_events(registry)
    return registry.append(lambda _: Event(type="hold", reason=reason))


def resume(registry: Registry) -> State:
    account_for_lost_events(registry)
    return registry.append(lambda state: Event(type="resume") if state.hold else None)


def discard(registry: Registry, numbers: Sequence[int]) -> State:
    """Gives damaged versions up. If one is the champion, the job has none until the next promotion."""

    def decide(state: State) -> Event | None:
        remaining = tuple(number for number in dict.fromkeys(numbers) if number not in state.cleared)
        for number in remaining:
            if not integrity.damage(registry, state, number):
                raise InputError(f"--discard {number}: that version is whole, and only a damaged one can be given up.")
            if number == state.champion and (earlier := integrity.whole_predecessor(registry, state)):
                raise InputError(f"--discard {number}: it is the champion; first `refit rollback JOB --to {earlier}`.")
        return Event(type="clear", versions=remaining, reason="damaged") if remaining else None

    return registry.append(decide)


def clear_old(registry: Registry, keep: int | None) -> State:
    """Deletes the files of all but the newest `keep` versions. The log stays whole, as do the files of lost events."""

    def decide(state: State) -> Event | None:
        spared = {state.champion, *state.predecessors[:1], state.anchor, *state.cleared}
        old = [number for number in list(state.versions)[:-keep] if number not in spared] if keep else []
        return Event(type="clear", versions=tuple(old)) if old else None

    state, store = registry.append(decide), registry.store
    cleared = {state.versions[number].run for number in state.cleared}
    for run in cleared.intersection(store.names("versions")):
        store.remove(f"versions/{run}")
    state = _clear_killed_runs(registry, state)
    for folder in superseded_copies(registry, state, whole_too=bool(keep)):
        store.remove(folder)
    if store.files(DRAFTS) and store.age(DRAFTS) > _ABANDONED:
        with contextlib.suppress(InputError):  # a job needs no right to delete unless it has `keep`
            store.remove(DRAFTS)
    return state


def _clear_killed_runs(registry: Registry, state: State) -> State:
    """Deletes the folders of runs that were killed before their event, once the log says so."""
    store = registry.store
    killed = [
        run
        for run in unlogged_runs(registry, state)
        if re.fullmatch(RUN_NAME, run)
        and not any(store.exists(f"versions/{run}/{name}") for name in AFTER_THE_EVENT)
        and store.age(f"versions/{run}") > _ABANDONED
    ]
    for run in killed:
        reason = f"A run was killed and left versions/{run}, which is deleted."
        state = registry.append_once(Event(id=f"killed-{run}", type="repair", reason=reason))
        with contextlib.suppress(InputError):  # a job needs no right to delete unless it has `keep`
            store.remove(f"versions/{run}")
    return state
