"""Trained factors under their raw ids, and their place beside a SavedModel.

A warm start begins from them, and so can another model's embedding table. Reading them needs no TensorFlow.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from refit_models.core.errors import InputError
from refit_models.training.arrays import UnreadableFileError, load_sharded, save_sharded

_FOLDER = "assets.extra/factors"  # TensorFlow leaves this part of a SavedModel alone


@dataclass(frozen=True)
class Factors:
    """The vectors of one side of a recommender, its users or its items.

    An id that nothing was learned about has a zero vector.
    """

    name: str  # of the data's column
    ids: Sequence[str]
    vectors: np.ndarray  # float32 [ids, rank]
    notes: dict[str, Any] = field(default_factory=dict)  # how they were trained

    def lookup(self, ids: Sequence[str]) -> np.ndarray:
        """Returns the vectors of these ids, [ids, rank], with zeros for unknown ones."""
        places = pd.Index(self.ids, dtype=object).get_indexer(pd.Index(ids, dtype=object))
        return np.where(places[:, None] >= 0, self.vectors[places], np.float32(0))


def save_factors(model_directory: str | Path, rows: Factors, columns: Factors, shards: int = 1) -> None:
    """Writes both sides into the folder of a SavedModel, each as `shards` files."""
    for side, factors in (("rows", rows), ("columns", columns)):
        metadata = {"name": factors.name, "ids": list(factors.ids), "notes": factors.notes}
        save_sharded(Path(model_directory, _FOLDER, side), {"vectors": factors.vectors}, metadata, shards)


def load_factors(model_directory: str | Path) -> tuple[Factors, Factors]:
    """Reads the users' and the items' factors of a `wals` version, given the folder that holds its SavedModel."""

    def load(side: str) -> Factors:
        try:
            metadata, arrays = load_sharded(Path(model_directory, _FOLDER, side))
        except UnreadableFileError as error:
            raise InputError(
                f"{model_directory} holds no factors. Name the saved_model folder of a wals version."
            ) from error
        return Factors(metadata["name"], metadata["ids"], arrays["vectors"], metadata["notes"])

    return load("rows"), load("columns")
