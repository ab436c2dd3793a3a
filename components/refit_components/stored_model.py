"""A SavedModel, with what Refit keeps of it under `assets.extra`."""

from __future__ import annotations

import contextlib
import functools
import json
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from refit_components.features.plan import SlotPlan, read_vocabularies
from refit_components.kind import ModelConfig, model_config
from refit_components.plan import ASSETS, SETTINGS_FILE
from refit_components.runtime.storage import local_copy
from refit_models.core.errors import InputError


class StoredModel:
    """An exported model, on a disk or in a bucket. Each of its parts is read when it is first used."""

    def __init__(self, location: str | Path, description: str | None = None) -> None:
        """`description` is a folder that stands for `assets`, for a model that another tool exported."""
        self.location, self._description, self._token = str(location), description, uuid.uuid4().hex

    @functools.cached_property
    def path(self) -> Path:
        return local_copy(self.location, self)

    @functools.cached_property
    def assets(self) -> Path:
        """Holds the slot plan, the vocabularies, and whatever plain files the kind keeps."""
        return local_copy(self._description, self) if self._description else self.path / ASSETS

    @property
    def exists(self) -> bool:
        return (self.path / "saved_model.pb").exists()

    @property
    def is_described(self) -> bool:
        """Whether it has a slot plan and settings, as all but another tool's raw export do."""
        return self.assets.is_dir()

    @functools.cached_property
    def plan(self) -> SlotPlan:
        return SlotPlan.read(self.assets)

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """The `model` section that it was trained with: just the keys that were set."""
        text = self.plan.settings or (self.assets / SETTINGS_FILE).read_bytes()
        return dict(json.loads(text))

    @functools.cached_property
    def config(self) -> ModelConfig:
        return model_config(self.settings)

    @functools.cached_property
    def vocabularies(self) -> dict[str, pa.Array]:
        return read_vocabularies(self.assets)

    @functools.cached_property
    def known_values(self) -> dict[str, pa.Array]:
        """For each raw column of ids, the values that training saw."""
        return self.vocabularies if self.plan.derived is None else read_vocabularies(self.assets, of_raw_columns=True)

    @functools.cached_property
    def module(self) -> Any:
        """As `tf.saved_model.load` gives it."""
        import tensorflow as tf

        return tf.saved_model.load(str(self.path))

    def __reduce__(self) -> tuple[Any, tuple[str, str | None, str]]:
        return _on_a_worker, (self.location, self._description, self._token)


@contextlib.contextmanager
def failing_closed() -> Iterator[None]:
    """Around a use of the champion. One that fails must not thereby spare a candidate the comparison."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        said = (str(error).strip() or type(error).__name__).splitlines()[0][:300]
        if isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError":
            raise InputError(
                f"Scoring the champion ran out of memory ({said}), so nothing can be compared with it. "
                "Give the run more memory, and run it again."
            ) from error
        raise InputError(
            f"The champion cannot be loaded or scored ({said}), so nothing can be compared with it. "
            "`refit verify` says whether its files are whole, and `refit rollback` returns to an earlier version."
        ) from error


@functools.lru_cache(maxsize=3)  # a candidate, the champion and the anchor
def _on_a_worker(location: str, description: str | None, _token: str) -> StoredModel:
    """A process loads a model once, however many tasks name it. The token tells apart two that had one path."""
    return StoredModel(location, description)
