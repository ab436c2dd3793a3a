"""The one interface through which the workers of a training talk to each other."""

from __future__ import annotations

import itertools

import numpy as np

from refit_models.errors import InputError


class Group:
    """The workers of one training, as one of them sees it. This base is a worker on its own.

    Every worker must make the same calls in the same order. So whatever one machine measures, such as the time,
    goes through `from_chief` before a call depends on it.
    """

    index = 0
    size = 1

    @property
    def is_chief(self) -> bool:
        """The one that writes checkpoints, summaries and the model."""
        return self.index == 0

    def share(self, count: int) -> slice:
        """This worker's stretch of `count` things. Stretches follow each other in the order of the workers."""
        return slice(count * self.index // self.size, count * (self.index + 1) // self.size)

    def sum(self, array: np.ndarray) -> np.ndarray:
        """Adds up the workers' arrays, of one shape and of int64, float32 or float64. All get the same bits."""
        return array

    def gather(self, array: np.ndarray) -> list[np.ndarray]:
        """Each worker's array. They have one type of fixed width, and may differ in the length of their first axis."""
        return [array]

    def from_chief(self, array: np.ndarray) -> np.ndarray:
        """The chief's array. Of the others' arrays, only the type and the later axes count."""
        return self.gather(array if self.is_chief else array[:0])[0]

    def expect_same_checkpoint(self, steps: int, folder: object) -> None:
        """It also keeps the chief from replacing a checkpoint that another worker is still reading."""
        if np.ptp(self.gather(np.array([steps]))):
            raise InputError(f"The workers found different checkpoints in {folder}. Give a folder that they all see.")

    def edges(self, count: int) -> np.ndarray:
        """Where each worker's `share` starts, and then `count`."""
        return count * np.arange(self.size + 1) // self.size

    def deal(self, array: np.ndarray, edges: np.ndarray) -> list[np.ndarray]:
        """Worker i gets `array[edges[i]:edges[i + 1]]` from each worker. It holds one worker's lot at a time."""
        lots = (self.gather(array[start:stop]) for start, stop in itertools.pairwise(edges))
        (own,) = [lot for worker, lot in enumerate(lots) if worker == self.index]
        return own

    def pool(self, array: np.ndarray) -> None:
        """Fills in each other worker's `share` of the array."""
        if self.size > 1:
            np.concatenate(self.gather(array[self.share(len(array))]), out=array)


ALONE = Group()
