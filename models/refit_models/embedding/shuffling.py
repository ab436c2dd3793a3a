"""A full shuffle of more rows than fit in memory: deal them into piles on disk, and shuffle each as it is read.

The order depends only on the rows and the seed, not on how they are cut into chunks or shared among workers.
"""

import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from refit_models.errors import InputError
from refit_models.group import ALONE, Group
from refit_models.slots import LabelledRows, SlotLayout, SlotRows, SparseRows


class ShuffledRows:
    """Reads `chunks` once. Rows that fit in one pile stay in memory; otherwise the piles go in `folder`.

    Each worker keeps the rows that it is given, so it has a part of every pile.
    """

    def __init__(
        self,
        chunks: Iterable[LabelledRows],
        layout: SlotLayout,
        folder: Path,
        seed: int,
        group: Group = ALONE,
        pile_bytes: int = 128 * 2**20,
    ) -> None:
        self._layout, self._seed, self._group = layout, seed, group
        # How many piles there are is known only once all rows are counted. Until then they wait in `spilled`.
        spilled: list[Path] = []
        held: list[LabelledRows] = []
        rows = size = spilled_size = 0
        for chunk in filter(len, chunks):
            held.append(chunk)
            rows, size = rows + len(chunk), size + _bytes(chunk)
            if size - spilled_size > pile_bytes:
                spilled.append(folder / f"spill-{len(spilled)}")
                with spilled[-1].open("wb") as file:
                    _write(LabelledRows.concatenate(held), file)
                held, spilled_size = [], size
        counts, sizes = np.transpose(group.gather(np.array([rows, size])))
        if not counts.any():
            raise InputError("There are no rows to train on. Check `data.train`, the label column and `weight`.")
        self._held = [LabelledRows.concatenate(held)] if held else []
        self._files: list[Path] = []
        lengths = np.array([rows])
        if (piles := math.ceil(sizes.sum() / pile_bytes)) > 1:
            self._files = [folder / f"pile-{index}" for index in range(piles)]
            lengths = self._deal(self._taken_back(spilled), first=int(counts[: group.index].sum()))
        # For each pile, where each worker's part of it starts, and its length.
        self._firsts = np.cumsum([np.zeros_like(lengths), *group.gather(lengths)], axis=0).T

    def _taken_back(self, spilled: list[Path]) -> Iterator[LabelledRows]:
        for path in spilled:
            yield from self._read(path.read_bytes())
            path.unlink()
        if self._held:
            yield self._held.pop()

    def _deal(self, parts: Iterable[LabelledRows], first: int) -> np.ndarray:
        """Returns how many rows each pile got. `first` is the number of rows on the workers before this one."""
        random, lengths = np.random.default_rng(self._seed), np.zeros(len(self._files), np.int64)
        random.bit_generator.advance(first)  # type: ignore[attr-defined]
        for rows in parts:
            piles = (random.random(len(rows)) * len(self._files)).astype(np.int64)
            counts = np.bincount(piles, minlength=len(self._files))
            shares = np.split(np.argsort(piles, kind="stable"), np.cumsum(counts)[:-1])
            for pile in np.flatnonzero(counts):
                with self._files[pile].open("ab") as file:
                    _write(rows.take(shares[pile]), file)
            lengths += counts
        return lengths

    def blocks(self, epoch: int, size: int) -> Iterator[LabelledRows]:
        """Every worker's rows once, at most `size` at a time, in an order that the seed and the epoch fix."""
        random = np.random.default_rng([self._seed, epoch])
        for pile in random.permutation(len(self._firsts)):
            own, firsts = self._own_part(pile), self._firsts[pile]
            order = random.permutation(firsts[-1])
            for start in range(0, len(order), size):
                yield self._fetch(own, firsts, order[start : start + size])

    def _own_part(self, pile: int) -> list[LabelledRows]:
        """Nothing, or this worker's rows of a pile."""
        if self._files and self._files[pile].exists():
            return [LabelledRows.concatenate(list(self._read(self._files[pile].read_bytes())))]
        return self._held

    def _fetch(self, own: list[LabelledRows], firsts: np.ndarray, wanted: np.ndarray) -> LabelledRows:
        """These rows of a pile, from the workers that have them."""
        group = self._group
        if group.size == 1:
            return own[0].take(wanted)
        owners, message = np.searchsorted(firsts, wanted, "right") - 1, io.BytesIO()
        for rows in own:
            _write(rows.take(wanted[owners == group.index] - firsts[group.index]), message)
        parts = self._read(np.concatenate(group.gather(np.frombuffer(message.getbuffer(), np.uint8))).tobytes())
        return LabelledRows.concatenate(list(parts)).take(np.argsort(np.argsort(owners, kind="stable")))

    def _read(self, written: bytes) -> Iterator[LabelledRows]:
        layout, file = self._layout, io.BytesIO(written)
        while file.tell() < len(written):
            weighted, labels, dense = np.load(file), np.load(file), np.load(file)
            weights = np.load(file) if weighted else None
            floats = [SparseRows(np.load(file), np.load(file), np.load(file)) for _ in layout.sparse_floats]
            ints = [SparseRows(np.load(file), np.load(file)) for _ in layout.sparse_ints]
            yield LabelledRows(SlotRows(layout, dense, tuple(floats), tuple(ints)), labels, weights)


def _write(rows: LabelledRows, file: BinaryIO) -> None:
    for array in np.array(rows.weights is not None), *arrays_of(rows):
        np.save(file, array)


def _bytes(rows: LabelledRows) -> int:
    """Less each slot's first offset, so that the sum over chunks is that of their rows."""
    first_offsets = sum(slot.offsets.itemsize for slot in rows.slots.sparse_floats + rows.slots.sparse_ints)
    return sum(array.nbytes for array in arrays_of(rows)) - first_offsets


def arrays_of(rows: LabelledRows) -> list[np.ndarray]:
    arrays = [rows.labels, rows.slots.dense, rows.weights]
    for slot in rows.slots.sparse_floats + rows.slots.sparse_ints:
        arrays += [slot.offsets, slot.ids, slot.values]
    return [array for array in arrays if array is not None]
