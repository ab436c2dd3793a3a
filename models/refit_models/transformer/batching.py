"""Batches of a fixed number of tokens, in a few shapes and with little padding.

Pairs are bucketed by length into rows of 32, 64, 128, … places, and shorter pairs fill the room that is left in a
row. So there is one shape for each bucket, and a batch mixes lengths as a random one would.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numba
import numpy as np

from refit_models.transformer.corpus import Corpus
from refit_models.transformer.vocabulary import END, START

SHORTEST_ROW = 32
BLOCK = 64  # neighbouring pairs, which are read from disk together
WINDOW = 1024  # blocks, which are shuffled in memory together
GROUP = 2048  # pairs, which are packed together; first-fit is quadratic in this


class Batch(NamedTuple):
    """int32 arrays of [rows, places]. Sentences are numbered from 1 in each row; padding is 0 in every array."""

    source: Any
    source_positions: Any
    source_sentences: Any
    target: Any
    target_positions: Any
    target_sentences: Any
    previous: Any
    """The target token before each place, or START."""


def epoch(corpus: Corpus, batch_tokens: int, seed: int | tuple[int, ...]) -> Iterator[Batch]:
    """Every pair once, in an order that `seed` fixes. Every worker gets the same batches."""
    rng = np.random.default_rng(seed)
    blocks = rng.permutation(-(-len(corpus) // BLOCK))
    for window in np.array_split(blocks, -(-len(blocks) // WINDOW)):
        pairs = (window[:, None] * BLOCK + np.arange(BLOCK)).ravel()
        tokens, spans = corpus.fetch(rng.permutation(pairs[pairs < len(corpus)]))
        batches = list(_batches(tokens, spans, batch_tokens, rng))
        yield from (batches[index] for index in rng.permutation(len(batches)))


def _batches(tokens: np.ndarray, spans: np.ndarray, batch_tokens: int, rng: np.random.Generator) -> Iterator[Batch]:
    spans = spans[np.lexsort((-spans[:, 1:].max(axis=1), np.arange(len(spans)) // GROUP))]
    rows, offsets, numbers, row_lengths = _first_fit(np.ascontiguousarray(spans[:, 1:]))
    for length in np.unique(row_lengths):
        members = np.flatnonzero(row_lengths == length)
        height = max(1, batch_tokens // length)
        count = -(-len(members) // height)
        # Dealt out in turn, so that no batch is nearly empty.
        turn, slots = rng.permutation(len(members)), np.empty(len(row_lengths), np.int64)
        slots[members] = turn % count * height + turn // count
        chosen = row_lengths[rows] == length
        places = slots[rows[chosen], None] * length + offsets[chosen]
        arrays = _lay_out(tokens, spans[chosen], places, numbers[chosen], count * height * length)
        yield from (Batch(*batch) for batch in arrays.reshape(-1, count, height, length).swapaxes(0, 1))


def _lay_out(tokens: np.ndarray, spans: np.ndarray, places: np.ndarray, numbers: np.ndarray, size: int) -> np.ndarray:
    """The fields of a Batch, flat, with each pair's two sides starting at its `places`."""
    arrays = np.zeros((len(Batch._fields), size), np.int32)
    for side, starts in enumerate([spans[:, 0], spans[:, 0] + spans[:, 1]]):
        lengths = spans[:, 1 + side]
        pair = np.repeat(np.arange(len(spans)), lengths)
        position = np.arange(len(pair)) - (np.cumsum(lengths) - lengths)[pair]
        fields = tokens[starts[pair] + position], position, numbers[pair]
        arrays[3 * side : 3 * side + 3, places[pair, side] + position] = fields
    before = arrays[Batch._fields.index("target"), :-1]
    arrays[-1, 1:] = np.where(before == END, START, before)
    return arrays


@numba.njit(cache=True)
def _first_fit(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each pair's row, its two offsets and its number in that row; and each row's length."""
    pairs = len(lengths)
    rows, numbers, offsets = np.empty(pairs, np.int64), np.empty(pairs, np.int64), np.empty((pairs, 2), np.int64)
    room, used = np.zeros(pairs, np.int64), np.zeros((pairs, 3), np.int64)  # source, target, sentences
    first = opened = 0
    for pair in range(pairs):
        source, target = lengths[pair, 0], lengths[pair, 1]
        if pair % GROUP == 0:
            first = opened
        row = first
        while row < opened and (used[row, 0] + source > room[row] or used[row, 1] + target > room[row]):
            row += 1
        if row == opened:
            opened += 1
            room[row] = SHORTEST_ROW
            while room[row] < max(source, target):
                room[row] *= 2
        rows[pair], offsets[pair, 0], offsets[pair, 1] = row, used[row, 0], used[row, 1]
        used[row, 0] += source
        used[row, 1] += target
        used[row, 2] += 1
        numbers[pair] = used[row, 2]
    return rows, offsets, numbers, room[:opened]
