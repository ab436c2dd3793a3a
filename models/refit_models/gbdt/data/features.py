"""Features, which are what a tree can split on. Each turns a row into a one-byte code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

CODES = 256
"""The values of a byte. A split says for each of them whether it goes left or right."""
MISSING = 0
"""The code of a gap, or of a row that does not hold the feature's id."""
OTHER = 1
"""The code of a category without one of its own."""
CATEGORY = -1
"""In place of an id: the feature is the row's one id in a single-valued categorical."""


@dataclass(frozen=True)
class TreeFeatures:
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
        return np.diff(self.offsets) + np.where(self.ids == CATEGORY, 2, 1)

    @property
    def keys(self) -> np.ndarray:
        """A number for each feature that ascends with slot and id."""
        return (self.slots.astype(np.int64) << 32) + self.ids

    def points_of(self, feature: int) -> np.ndarray:
        """A number's thresholds, or a category's ids."""
        return self.points[self.offsets[feature] : self.offsets[feature + 1]]

    def take(self, features: np.ndarray) -> TreeFeatures:
        """The features at these places."""
        counts = np.diff(self.offsets)[features]
        points = self.points[concatenate_ranges(self.offsets[features], counts)]
        return TreeFeatures.of(self.slots[features], self.ids[features], counts, points)

    @staticmethod
    def of(
        slots: np.typing.ArrayLike, ids: np.typing.ArrayLike, counts: np.typing.ArrayLike, points: np.typing.ArrayLike
    ) -> TreeFeatures:
        """Features with `counts` points each. One slot may stand for all."""
        id_array = np.array(ids, np.int32)
        offsets = np.concatenate([[0], np.cumsum(np.asarray(counts, np.int64))])
        return TreeFeatures(np.full(len(id_array), slots, np.int32), id_array, offsets, np.array(points, np.float64))

    @staticmethod
    def concatenate(parts: Sequence[TreeFeatures]) -> TreeFeatures:
        return TreeFeatures.of(  # each empty list stands in if there are no parts
            slots=np.concatenate([[], *(part.slots for part in parts)]),
            ids=np.concatenate([[], *(part.ids for part in parts)]),
            counts=np.concatenate([[], *(np.diff(part.offsets) for part in parts)]),
            points=np.concatenate([[], *(part.points for part in parts)]),
        )


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`range(start, start + length)` for each start and length, one after another."""
    places_in_result = np.cumsum(lengths) - lengths
    return np.arange(lengths.sum()) + np.repeat(starts - places_in_result, lengths)
