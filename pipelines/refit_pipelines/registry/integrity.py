"""Whether a version's files are still those that its event describes, and what can be done if they are not."""

from __future__ import annotations

from collections.abc import Mapping

from refit_components.runtime.storage import Store
from refit_models.core.errors import InputError
from refit_pipelines.registry import format_1
from refit_pipelines.registry.events import State
from refit_pipelines.registry.registry import AFTER_THE_EVENT, MODEL, Registry

Damage = dict[str, str]
"""What is wrong with each file, by its name, as the end of a sentence."""
_MOST_NAMED = 3


def digests_of(store: Store, folder: str) -> dict[str, str]:
    return {name: store.digest(f"{folder}/{name}") for name in store.files(folder) if name not in AFTER_THE_EVENT}


def differences(store: Store, folder: str, digests: Mapping[str, str]) -> Damage:
    present = set(store.files(folder))
    return {
        name: "has changed" if name in present else "is missing"
        for name, digest in digests.items()
        if name not in present or store.digest(f"{folder}/{name}") != digest
    }


def listed(found: Damage) -> str:
    named = [f"{name} {fault}" for name, fault in found.items()][:_MOST_NAMED]
    return ", ".join(named) + (f", and {len(found) - len(named)} more" if len(found) > len(named) else "")


def model_digests(registry: Registry, state: State, number: int) -> dict[str, str]:
    """Those that the files of a version's `saved_model` should have, by their names within it."""
    if digests := state.versions[number].digests:
        return {name.removeprefix(f"{MODEL}/"): digests[name] for name in digests if name.startswith(f"{MODEL}/")}
    # Released in format 1: no digests.
    store, model = registry.store, f"{registry.folder(state, number)}/{MODEL}"
    witnesses = (copy for copy in _copies_of(state, number) if format_1.vouches_for(store, copy, model))
    return digests_of(store, next(witnesses, model))


def damage(registry: Registry, state: State, number: int, within: str = "") -> Damage:
    """Of the version's files whose names start with `within`."""
    store, folder = registry.store, registry.folder(state, number)
    digests, visible = state.versions[number].digests, {}
    if not digests:  # Released in format 1
        digests = {f"{MODEL}/{name}": digest for name, digest in model_digests(registry, state, number).items()}
        visible = format_1.visible_damage(store, folder)
    found = differences(store, folder, {name: digests[name] for name in digests if name.startswith(within)})
    # A pattern such as `variables.data-*` says nothing new once the files themselves are known to be missing.
    return found | {
        name: fault
        for name, fault in visible.items()
        if name.startswith(within) and not any(known.startswith(name.rstrip("*")) for known in found)
    }


def spares(registry: Registry, state: State, number: int, found: Damage) -> dict[str, str]:
    """For each damaged file that has one, a file in `serving` with the right contents."""
    store, model = registry.store, f"{registry.folder(state, number)}/{MODEL}"
    digests = {
        name: each for name, each in model_digests(registry, state, number).items() if f"{MODEL}/{name}" in found
    }
    return {
        f"{MODEL}/{name}": f"{copy}/{name}"
        for name in differences(store, model, digests)  # in format 1 a file may be visibly damaged, and so its copy
        for copy in _copies_of(state, number)
        if not differences(store, copy, {name: digests[name]})
    }


def whole_predecessor(registry: Registry, state: State) -> int | None:
    return next((number for number in state.predecessors if not damage(registry, state, number)), None)


def described(registry: Registry, state: State, number: int, found: Damage) -> str:
    """The damage and its remedy."""
    role = {state.anchor: ", the anchor,", state.champion: ", the champion,"}.get(number, "")
    folder, discard = registry.folder(state, number), f"give it up with `refit verify JOB --discard {number}`"
    what = listed(found) if registry.store.files(folder) else "its folder is gone"
    if spares(registry, state, number, found).keys() == found.keys():
        remedy = "`refit verify JOB --repair` restores it from its serving copy"
    elif number != state.champion:
        remedy = f"Restore it from a backup, or {discard}"
    elif earlier := whole_predecessor(registry, state):
        remedy = f"Restore it from a backup, or return to version {earlier} with `refit rollback JOB --to {earlier}`"
    else:
        remedy = f"Restore it from a backup, or {discard}; the next candidate then has only the baseline to beat"
    return f"Version {number}{role} is damaged: {what} ({registry.store.location(folder)}). {remedy}."


def require_whole(registry: Registry, state: State, number: int, within: str = "") -> str:
    """The version's folder, if nothing is wrong with those of its files whose names start with `within`."""
    if damage(registry, state, number, within):
        raise InputError(described(registry, state, number, damage(registry, state, number)))
    return registry.folder(state, number)


def _copies_of(state: State, number: int) -> list[str]:
    return [f"serving/{copy}" for copy, version in state.copies.items() if version == number]
