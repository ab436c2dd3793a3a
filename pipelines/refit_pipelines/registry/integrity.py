"""Whether a version's files are still those that its event describes, and what can be done if they are not."""

from __future__ import annotations

import fnmatch
import json
import warnings
import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import IO

from refit_components.runtime.storage import Store
from refit_models.core import migrations
from refit_models.core.errors import InputError
from refit_pipelines.registry.events import State
from refit_pipelines.registry.registry import AFTER_THE_EVENT, MODEL, Registry

Damage = dict[str, str]
"""What is wrong with each file, by its name, as the end of a sentence."""
_MOST_NAMED = 3  # files in one message
_TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")  # ends a LevelDB table, which a checkpoint's index is


def digests_of(store: Store, folder: str) -> dict[str, str]:
    """The SHA-256 of each file in a folder, by name, less those that are written after a version's event."""
    return {name: store.digest(f"{folder}/{name}") for name in store.files(folder) if name not in AFTER_THE_EVENT}


def differences(store: Store, folder: str, digests: Mapping[str, str]) -> Damage:
    """Finds the files of a folder that are missing or lack their digests. A further file is no damage."""
    present = set(store.files(folder))
    return {
        name: "has changed" if name in present else "is missing"
        for name, digest in digests.items()
        if name not in present or store.digest(f"{folder}/{name}") != digest
    }


def listed(found: Damage) -> str:
    """Words the first few faults for a message."""
    named = [f"{name} {fault}" for name, fault in found.items()][:_MOST_NAMED]
    return ", ".join(named) + (f", and {len(found) - len(named)} more" if len(found) > len(named) else "")


def model_digests(registry: Registry, state: State, number: int) -> dict[str, str]:
    """The digests that the files of a version's `saved_model` should have, by their names within it."""
    if digests := state.versions[number].digests:
        return {name.removeprefix(f"{MODEL}/"): digests[name] for name in digests if name.startswith(f"{MODEL}/")}
    # Without digests in the log, a serving copy is the best evidence, and failing that the files themselves.
    store, model = registry.store, f"{registry.folder(state, number)}/{MODEL}"
    copies = (copy for copy in _copies_of(state, number) if _is_whole_copy(store, copy, model))
    return digests_of(store, next(copies, model))


def damage(registry: Registry, state: State, number: int, within: str = "") -> Damage:
    """Finds what is wrong with those of a version's files whose names start with `within`."""
    store, folder = registry.store, registry.folder(state, number)
    digests, visible = state.versions[number].digests, {}
    if not digests:
        digests = {f"{MODEL}/{name}": digest for name, digest in model_digests(registry, state, number).items()}
        visible = _visible_damage(store, folder, migrations.UNDIGESTED_VERSION_FILES)
    found = differences(store, folder, {name: digests[name] for name in digests if name.startswith(within)})
    # A pattern such as `variables.data-*` says nothing new once the files themselves are known to be missing.
    return found | {
        name: fault
        for name, fault in visible.items()
        if name.startswith(within) and not any(known.startswith(name.rstrip("*")) for known in found)
    }


def whole_copies(registry: Registry, state: State, number: int, found: Damage) -> dict[str, str]:
    """Finds, for each damaged file that has one, a file in `serving` with the right contents."""
    store, model = registry.store, f"{registry.folder(state, number)}/{MODEL}"
    digests = {
        name: each for name, each in model_digests(registry, state, number).items() if f"{MODEL}/{name}" in found
    }
    return {
        f"{MODEL}/{name}": f"{copy}/{name}"
        for name in differences(store, model, digests)  # without digests, a copy may share the visible damage
        for copy in _copies_of(state, number)
        if not differences(store, copy, {name: digests[name]})
    }


def whole_predecessor(registry: Registry, state: State) -> int | None:
    """The nearest undamaged version that a rollback could return to."""
    return next((number for number in state.predecessors if not damage(registry, state, number)), None)


def described(registry: Registry, state: State, number: int, found: Damage) -> str:
    """Words a version's damage, with the best remedy that is open."""
    role = {state.anchor: ", the anchor,", state.champion: ", the champion,"}.get(number, "")
    folder, discard = registry.folder(state, number), f"give it up with `refit verify JOB --discard {number}`"
    what = listed(found) if registry.store.files(folder) else "its folder is gone"
    if whole_copies(registry, state, number, found).keys() == found.keys():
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
    """The folders in `serving` that the log has given to a version."""
    return [f"serving/{copy}" for copy, version in state.copies.items() if version == number]


# A version whose event has no digests can be checked only by the formats of its files.


def _visible_damage(store: Store, folder: str, required: tuple[str, ...]) -> Damage:
    """Finds the `required` patterns that match no file, and the files that are not whole files of their format."""
    names = store.files(folder)
    found = {pattern: "is missing" for pattern in required if not fnmatch.filter(names, pattern)}
    for name in names:
        is_whole = _IS_WHOLE.get(name.rpartition(".")[2])
        if is_whole and "assets" not in name.split("/"):  # an asset's name says nothing of its format
            with store.open(f"{folder}/{name}") as stream:
                try:
                    whole = is_whole(stream)
                except (ValueError, IndexError, EOFError, zipfile.BadZipFile, zlib.error):
                    whole = False
            if not whole:
                found[name] = "is cut off or garbled"
    return found


def _is_whole_copy(store: Store, copy: str, model: str) -> bool:
    """Whether a serving copy shows what the model held: it looks whole, and the model's files begin as its do."""
    return (
        set(store.files(model)) <= set(store.files(copy))
        and not _visible_damage(store, copy, migrations.UNDIGESTED_MODEL_FILES)
        and all(
            store.digest(f"{model}/{name}") == store.digest(f"{copy}/{name}", store.size(f"{model}/{name}"))
            for name in store.files(model)
        )
    )


def _is_protocol_buffer(stream: IO[bytes]) -> bool:
    """Whether the file's outermost fields end where it does. To `Empty` all are unknown, so no schema is imported."""
    from google.protobuf import empty_pb2, message

    content = stream.read()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # protobuf 3 only warns of some garbage, and stops reading there
            parsed = empty_pb2.Empty().ParseFromString(content)
    except message.DecodeError:
        return False
    return bool(parsed == len(content) > 2)  # the first two bytes of a SavedModel are a field of their own


_IS_WHOLE: dict[str, Callable[[IO[bytes]], bool]] = {
    "pb": _is_protocol_buffer,
    "pbtxt": lambda stream: 0 < (text := stream.read()).count(b"{\n") <= text.count(b"}\n"),
    "json": lambda stream: json.load(stream) is not None,
    "npz": lambda stream: zipfile.ZipFile(stream).testzip() is None,
    "parquet": lambda stream: stream.read()[4:].endswith(b"PAR1"),
    "index": lambda stream: stream.read().endswith(_TABLE_MAGIC),
}
