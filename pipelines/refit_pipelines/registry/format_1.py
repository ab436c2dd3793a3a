"""Released in format 1: versions without digests, and the damage that can be told in them all the same."""

from __future__ import annotations

import fnmatch
import json
import zipfile
import zlib
from collections.abc import Callable
from typing import IO

from refit_components.runtime.storage import Store
from refit_pipelines.registry.registry import GRAPH_FILE, MODEL

_MODEL_FILES = (GRAPH_FILE, "variables/variables.index", "variables/variables.data-*", "assets.extra/refit/slots.json")
_VERSION_FILES = (
    *(f"{MODEL}/{name}" for name in _MODEL_FILES),
    *("FeatureStats.pb", "schema.pbtxt", "checks.json", "job.json"),
    *("evaluation/evaluation.json", "training/training.json"),
)
_TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")  # ends a LevelDB table, which a checkpoint's index is


def visible_damage(store: Store, folder: str, required: tuple[str, ...] = _VERSION_FILES) -> dict[str, str]:
    """What is wrong with each file that is absent, or that is not a whole file of its format."""
    names = store.files(folder)
    found = {pattern: "is missing" for pattern in required if not fnmatch.filter(names, pattern)}
    for name in names:
        is_whole = _FORMATS.get(name.rpartition(".")[2])
        if is_whole and "assets" not in name.split("/"):  # an asset's name says nothing of its format
            with store.open(f"{folder}/{name}") as stream:
                try:
                    whole = is_whole(stream)
                except (ValueError, IndexError, EOFError, zipfile.BadZipFile, zlib.error):
                    whole = False
            if not whole:
                found[name] = "is cut off or garbled"
    return found


def vouches_for(store: Store, copy: str, model: str) -> bool:
    """Whether a serving copy shows what the model held: it looks whole, and the model's files begin as its do."""
    return (
        set(store.files(model)) <= set(store.files(copy))
        and not visible_damage(store, copy, _MODEL_FILES)
        and all(
            store.digest(f"{model}/{name}") == store.digest(f"{copy}/{name}", store.size(f"{model}/{name}"))
            for name in store.files(model)
        )
    )


def _is_message(stream: IO[bytes]) -> bool:
    """Whether a protocol buffer's outermost fields end where the file does. Here each is a varint or bytes."""
    content, position = stream.read(), 0

    def varint() -> int:
        nonlocal position
        value = 0
        for shift in range(0, 70, 7):
            byte, position = content[position], position + 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("a varint has at most ten bytes")

    while position < len(content):
        wire_type, value = varint() & 7, varint()
        if wire_type not in (0, 2):
            return False
        position += value if wire_type == 2 else 0
    return position == len(content) > 2  # the first two bytes of a SavedModel are a field of their own


_FORMATS: dict[str, Callable[[IO[bytes]], bool]] = {
    "pb": _is_message,
    "pbtxt": lambda stream: 0 < (text := stream.read()).count(b"{\n") <= text.count(b"}\n"),
    "json": lambda stream: json.load(stream) is not None,
    "npz": lambda stream: zipfile.ZipFile(stream).testzip() is None,
    "parquet": lambda stream: stream.read()[4:].endswith(b"PAR1"),
    "index": lambda stream: stream.read().endswith(_TABLE_MAGIC),
}
