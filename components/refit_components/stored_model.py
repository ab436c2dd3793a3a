"""A SavedModel that Refit exported, with what it keeps under `assets.extra`."""

from __future__ import annotations

import functools
import json
import uuid
from pathlib import Path
from typing import Any

import pyarrow as pa

from refit_components.kind import ModelConfig, model_config
from refit_components.runtime.storage import local_copy
from refit_components.slots.plan import SlotPlan, read_vocabularies

ASSETS, SETTINGS_FILE = "assets.extra/refit", "settings.json"


class StoredModel:
    def __init__(self, location: str | Path) -> None:
        self.location, self._token = str(location), uuid.uuid4().hex

    @property
    def path(self) -> Path:
        return local_copy(self.location)

    @property
    def assets(self) -> Path:
        """Holds the slot plan, the vocabularies, and whatever plain files the kind keeps."""
        return self.path / ASSETS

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
    def settings(self) -> dict[str, Any]:
        """The `model` section that it was trained with: just the keys that were set."""
        # Released in format 1: the section lay inside the slot plan.
        text = self.plan.model if self.plan.format == 1 else (self.assets / SETTINGS_FILE).read_bytes()
        return dict(json.loads(text))

    @functools.cached_property
    def config(self) -> ModelConfig:
        return model_config(self.settings)

    @functools.cached_property
    def vocabularies(self) -> dict[str, pa.Array]:
        return read_vocabularies(self.assets)

    @functools.cached_property
    def module(self) -> Any:
        """As `tf.saved_model.load` gives it."""
        import tensorflow as tf

        return tf.saved_model.load(str(self.path))

    def __reduce__(self) -> tuple[Any, tuple[str, str]]:
        return _on_a_worker, (self.location, self._token)


@functools.lru_cache(maxsize=3)  # a candidate, the champion and the anchor
def _on_a_worker(location: str, _token: str) -> StoredModel:
    """A process loads a model once, however many tasks name it. The token tells apart two that had one path."""
    return StoredModel(location)
