"""A SavedModel that Refit exported, with what it keeps under `assets.extra`."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import pyarrow as pa

from refit_components.slots.plan import SlotPlan, read_vocabularies


class StoredModel:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.assets = self.path / "assets.extra" / "refit"
        """Holds the slot plan, the vocabularies, and whatever plain files the kind keeps."""

    @property
    def exists(self) -> bool:
        return (self.path / "saved_model.pb").exists()

    @property
    def is_ours(self) -> bool:
        return self.assets.is_dir()

    @functools.cached_property
    def plan(self) -> SlotPlan:
        return SlotPlan.read(self.assets)

    @functools.cached_property
    def vocabularies(self) -> dict[str, pa.Array]:
        return read_vocabularies(self.assets)

    @functools.cached_property
    def module(self) -> Any:
        """As `tf.saved_model.load` gives it."""
        import tensorflow as tf

        return tf.saved_model.load(str(self.path))

    def __reduce__(self) -> tuple[type[StoredModel], tuple[Path]]:
        return StoredModel, (self.path,)  # a worker loads it for itself
