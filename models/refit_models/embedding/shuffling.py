"""A full shuffle of more rows than fit in memory: deal them into piles on disk, and shuffle each as it is read."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from refit_models.errors import InputError
from refit_models.slots import LabelledRows, SlotRows, SparseRows


class ShuffledRows:
    """Reads `chunks` once. Rows that fit in one pile stay in memory; otherwise the piles go in `folder`."""

    def __init__(
        self, chunks: Iterable[LabelledRows], rows: int, folder: Path, seed: int, pile_bytes: int = 128 * 2**20
    ) -> None:
        self._seed = seed
        self._files: list[Path] = []
        held: list[LabelledRows] = []
        held_bytes = 0
        random = np.random.default_rng(seed)
        for chunk in filter(len, chunks):
            held.append(chunk)
            held_bytes += sum(array.nbytes for array in arrays_of(chunk))
            if held_bytes > pile_bytes:
                if not self._files:
                    piles = max(2, math.ceil(held_bytes / sum(map(len, held)) * rows / pile_bytes))
                    self._files = [folder / f"pile-{index}" for index in range(piles)]
                self._deal(LabelledRows.concatenate(held), random)
                held, held_bytes = [], 0
        if held and self._files:
            self._deal(LabelledRows.concatenate(held), random)
        elif held:
            self._rows = LabelledRows.concatenate(held)
        elif not self._files:
            raise InputError("There are no rows to train on. Check `data.train` and the label column.")

    def _deal(self, rows: LabelledRows, random: np.random.Generator) -> None:
        self._rows = rows.take(np.arange(0))  # the pattern by which `_read` knows the arrays
        for path, share in zip(
            self._files, np.array_split(random.permutation(len(rows)), len(self._files)), strict=True
        ):
            with path.open("ab") as file:
                for array in arrays_of(rows.take(share)):
                    np.save(file, array)

    def _read(self, path: Path) -> LabelledRows:
        pattern, parts = self._rows, []
        with path.open("rb") as file:
            while file.tell() < os.path.getsize(path):
                labels, dense = np.load(file), np.load(file)
                weights = None if pattern.weights is None else np.load(file)
                floats = [SparseRows(np.load(file), np.load(file), np.load(file)) for _ in pattern.slots.sparse_floats]
                ints = [SparseRows(np.load(file), np.load(file)) for _ in pattern.slots.sparse_ints]
                parts.append(
                    LabelledRows(SlotRows(pattern.slots.layout, dense, tuple(floats), tuple(ints)), labels, weights)
                )
        return LabelledRows.concatenate(parts)

    def blocks(self, epoch: int, size: int) -> Iterator[LabelledRows]:
        """Every row once, at most `size` at a time, in an order that the seed and the epoch fix."""
        random = np.random.default_rng([self._seed, epoch])
        files = [self._files[index] for index in random.permutation(len(self._files))]
        for pile in map(self._read, files) if files else [self._rows]:
            order = random.permutation(len(pile))
            for start in range(0, len(pile), size):
                yield pile.take(order[start : start + size])


def arrays_of(rows: LabelledRows) -> list[np.ndarray]:
    arrays = [rows.labels, rows.slots.dense, rows.weights]
    for slot in rows.slots.sparse_floats + rows.slots.sparse_ints:
        arrays += [slot.offsets, slot.ids, slot.values]
    return [array for array in arrays if array is not None]
