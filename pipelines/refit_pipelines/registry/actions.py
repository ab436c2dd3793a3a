"""Everything that changes a registry. Each is one event, decided against the state that it follows."""

from __future__ import annotations

from refit_models.errors import InputError
from refit_pipelines.registry.events import Event, State, Version
from refit_pipelines.registry.publishing import GRAPH_FILE
from refit_pipelines.registry.registry import Registry

OWN_NUMBER = "{version}"
"""In a reason, the number that the version is about to get."""
_SERVING_COPIES = 2  # a server may still be answering from the one before
_ABANDONED = 24 * 3600  # seconds after which files with no event are those of a killed run


def add_version(registry: Registry, version: Version, forced: bool) -> State:
    """A promotion stands only if nothing has overtaken it. A duplicate of a run that just finished adds nothing."""

    def decide(state: State) -> Event | None:
        newest = state.versions[state.newest] if state.newest else None
        if any(event.id == version.run for event in state.events):
            return None
        if newest and newest.fingerprint == version.fingerprint and not forced:
            return None
        number = len(state.versions) + 1
        reasons = tuple(reason.replace(OWN_NUMBER, str(number)) for reason in version.reasons)
        record = version.model_copy(update={"reasons": reasons})
        if version.status == "promoted" and (objection := _objection(state, version)):
            record = version.model_copy(update={"status": "rejected", "reasons": (objection, *reasons)})
        return Event(id=version.run, type="version", versions=(number,), record=record)

    return registry.append(decide)


def _objection(state: State, version: Version) -> str | None:
    if state.champion != version.beat:
        return f"Version {state.champion} went into service during this run; --force compares with it."
    if state.hold:
        why = f" ({state.hold.reason})" if state.hold.reason else ""
        return f"It passed the gate, but promotions are on hold{why}; see `refit resume` and `refit promote`."
    for number in sorted(state.withdrawn):
        if state.versions[number].recipe == version.recipe:
            return f"It has the data and settings of version {number}, which was rolled back."
    return None


def rollback(registry: Registry, to: int | None) -> State:
    def decide(state: State) -> Event:
        champion = registry.champion(state)
        earlier = [number for number in state.succession[:-1] if number not in state.cleared]
        if to is None and not earlier:
            raise InputError(f"There is no stored version that was in service before version {champion}.")
        number = earlier[-1] if to is None else to
        registry.folder(state, number)
        if number == champion:
            raise InputError(f"Version {number} is in service already.")
        if number not in state.published:
            raise InputError(f"Version {number} was rejected; to serve it anyway, use `refit promote` with a reason.")
        return Event(type="rollback", versions=(number,))

    return registry.append(decide)


def promote(registry: Registry, number: int, reason: str) -> State:
    def decide(state: State) -> Event:
        registry.folder(state, number)
        if not reason.strip():
            raise InputError("--reason: say why this version should serve despite its verdict.")
        if number in state.published:
            raise InputError(f"Version {number} has been in service; `refit rollback --to {number}` returns to it.")
        return Event(type="promote", versions=(number,), reason=reason)

    return registry.append(decide)


def accept(registry: Registry, name: str, reason: str) -> State:
    """Lets later runs train on a span that the newest version left out."""

    def decide(state: State) -> Event:
        spans = state.versions[state.newest].spans if state.newest else ()
        doubted = {span.name: span for span in spans if span.name and span.verdict in ("spoilt", "repeat")}
        if name not in doubted:
            listed = f"It is one of {', '.join(doubted)}" if doubted else "The last run found none spoilt or repeated"
            raise InputError(f"--span {name}: there is no such span to accept. {listed}.")
        if not reason.strip():
            raise InputError("--reason: say why this span should be trained on despite its verdict.")
        return Event(type="accept", spans=(doubted[name].digest,), reason=reason)

    return registry.append(decide)


def hold(registry: Registry, reason: str) -> State:
    return registry.append(lambda _: Event(type="hold", reason=reason))


def resume(registry: Registry) -> State:
    return registry.append(lambda state: Event(type="resume") if state.hold else None)


def clear_old(registry: Registry, keep: int | None) -> State:
    """Deletes the files of all but the newest `keep` versions, and what killed runs left. The log stays whole."""

    def decide(state: State) -> Event | None:
        spared = {*state.succession[-2:], state.anchor, *state.cleared}
        old = [number for number in list(state.versions)[:-keep] if number not in spared] if keep else []
        return Event(type="clear", versions=tuple(old)) if old else None

    state, store = registry.append(decide), registry.store
    numbers = {version.run: number for number, version in state.versions.items()}
    for run in store.names("versions"):
        if numbers[run] in state.cleared if run in numbers else store.age(f"versions/{run}") > _ABANDONED:
            store.remove(f"versions/{run}")
    if store.files("drafts") and store.age("drafts") > _ABANDONED:
        store.remove("drafts")
    for number in map(int, filter(str.isdigit, store.names("serving"))):
        outdated = keep and number <= len(state.published) - _SERVING_COPIES
        if outdated or (number < len(state.published) and not store.exists(f"serving/{number}/{GRAPH_FILE}")):
            store.remove(f"serving/{number}")
    return state
