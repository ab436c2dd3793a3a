"""The group of workers that train one model, and its collective operations."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

_PIECE_BYTES = 1 << 21


class Group:
    """The workers of one training run, as one of them sees it.

    This base class is a single worker. A group of several sets `rank` and `size`, and overrides `all_reduce` and
    `all_gather`, on which the other collectives are built.

    Every worker must call the same collectives in the same order. So whatever one machine measures, such as the time,
    goes through `broadcast` before a collective depends on it.
    """

    rank = 0
    """This worker's number, from 0 to `size - 1`."""
    size = 1

    @property
    def is_chief(self) -> bool:
        """Whether this is the worker that writes checkpoints, summaries and the model."""
        return self.rank == 0

    def shard_bounds(self, count: int) -> np.ndarray:
        """int64 [size + 1]: where each worker's shard of `count` items starts, and then `count`."""
        return count * np.arange(self.size + 1) // self.size

    def shard(self, count: int) -> slice:
        """This worker's contiguous part of `count` items. Shards follow each other in the order of the ranks."""
        bounds = self.shard_bounds(count)
        return slice(int(bounds[self.rank]), int(bounds[self.rank + 1]))

    def all_reduce(self, array: np.ndarray) -> np.ndarray:
        """The sum of the workers' arrays, of one shape and of int64, float32 or float64. All get the same bits."""
        return array

    def all_gather(self, array: np.ndarray) -> list[np.ndarray]:
        """Each worker's array, by rank. They have one dtype of fixed width, and their first axes may differ."""
        return [array]

    def broadcast(self, array: np.ndarray) -> np.ndarray:
        """The chief's array. Of the others' arrays, only the dtype and the axes after the first count."""
        return self.all_gather(array if self.is_chief else array[:0])[0]

    def all_to_all(self, outgoing: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Sends `outgoing[i]` to worker i, and returns what each worker sent to this one, by rank.

        Besides the result, a worker holds the arrays for one other destination at a time.
        """
        incoming = []
        # One gather for each destination. Every worker takes part in each, and keeps only the result that is its own.
        for destination, array in zip(range(self.size), outgoing, strict=True):
            if destination == self.rank:
                incoming = self.all_gather(array)
            else:
                self.all_gather(array)
        return incoming

    def all_gather_in_place(self, array: np.ndarray) -> None:
        """Overwrites each other worker's `shard` of the first axis with that worker's values, a piece at a time."""
        if self.size == 1:
            return
        shards = np.split(array, self.shard_bounds(len(array))[1:-1])
        rows = max(_PIECE_BYTES // max(array[:1].nbytes, 1), 1)
        for start in range(0, max(map(len, shards)), rows):
            pieces = [shard[start : start + rows] for shard in shards]
            for piece, received in zip(pieces, self.all_gather(pieces[self.rank]), strict=True):
                piece[:] = received


SINGLE_WORKER = Group()
