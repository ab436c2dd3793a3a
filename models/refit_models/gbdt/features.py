"""What a tree can ask about a row. Each feature turns a row into a one-byte code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

CODES = 256
MISSING = 0
OTHER = 1
"""The code of a category without one of its own."""
CATEGORY = -1
"""In place of an id: the feature is the row's one id in a single-valued categorical."""


@dataclass(frozen=True)
class Features:
    """Features in order of slot and id. Feature `f` has the ascending `points[offsets[f]:offsets[f + 1]]`.

    A number's points are thresholds, and its code is 1 + the count of them below its value. Whether a row holds an
    id is a number without thresholds. A category's points are ids, and its code is 2 + its place among them.
    """

    slots: np.ndarray  # int32 indices into a layout's names
    ids: np.ndarray  # int32; 0 in a dense slot
    offsets: np.ndarray  # int64, [features + 1]
    points: np.ndarray  # float64, which holds every float32 and every id

    def __len__(self) -> int:
        return len(self.slots)

    @property
    def sizes(self) -> np.ndarray:
        """Each feature's highest code."""
        return np.diff(self.offsets) + 1 + (self.ids == CATEGORY)

    @property
    def keys(self) -> np.ndarray:
        """A number for each feature that ascends with slot and id."""
        return (self.slots.astype(np.int64) << 32) + self.ids

    def points_of(self, feature: int) -> np.ndarray:
        return self.points[self.offsets[feature] : self.offsets[feature + 1]]

    def take(self, features: np.ndarray) -> Features:
        counts = np.diff(self.offsets)[features]
        firsts = np.repeat(self.offsets[features] - (np.cumsum(counts) - counts), counts)
        points = self.points[np.arange(len(firsts)) + firsts]
        return Features.of(self.slots[features], self.ids[features], counts, points)

    @staticmethod
    def of(
        slots: np.typing.ArrayLike, ids: np.typing.ArrayLike, counts: np.typing.ArrayLike, points: np.typing.ArrayLike
    ) -> Features:
        """Features with `counts` points each. One slot may stand for all."""
        id_array = np.array(ids, np.int32)
        offsets = np.concatenate([[0], np.cumsum(np.asarray(counts, np.int64))])
        return Features(np.full(len(id_array), slots, np.int32), id_array, offsets, np.array(points, np.float64))

    @staticmethod
    def concatenate(parts: Sequence[Features]) -> Features:
        columns = [(part.slots, part.ids, np.diff(part.offsets), part.points) for part in parts]
        return Features.of(*map(np.concatenate, zip(([], [], [], []), *columns, strict=True)))
