"""Batches of a fixed number of tokens, in a few shapes and with little padding.

Pairs are bucketed by length into rows of 32, 64, 128, … places, and shorter pairs fill the room that is left in a
row. So there is one shape for each bucket, and a batch mixes lengths as a random one would.
"""

import math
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


class PackedBatch(NamedTuple):
    """A batch in which each row holds one sentence pair or several.

    The fields are int32 arrays of [rows, places]. Sentences are numbered from 1 in each row, and padding is 0
    throughout.
    """

    source: Any
    source_positions: Any
    source_sentences: Any
    target: Any
    target_positions: Any
    target_sentences: Any
    previous: Any
    """The target token before each place, or START."""


def epoch(corpus: Corpus, batch_tokens: int, seed: int | tuple[int, ...]) -> Iterator[PackedBatch]:
    """Yields batches that hold every pair once, in an order that `seed` fixes. Every worker gets the same batches."""
    rng = np.random.default_rng(seed)
    blocks = rng.permutation(math.ceil(len(corpus) / BLOCK))
    for window in np.array_split(blocks, math.ceil(len(blocks) / WINDOW)):
        pairs = (window[:, None] * BLOCK + np.arange(BLOCK)).ravel()
        pairs = pairs[pairs < len(corpus)]  # the last block may be short
        tokens, spans = corpus.fetch(rng.permutation(pairs))
        batches = list(_batches(tokens, spans, batch_tokens, rng))
        yield from (batches[index] for index in rng.permutation(len(batches)))


def batch_shapes(batch_tokens: int, max_length: int) -> list[tuple[int, int]]:
    """Returns the rows and places of every batch that `epoch` can give."""
    doublings = max(0, math.ceil(math.log2(max_length / SHORTEST_ROW)))
    return [(max(1, batch_tokens // length), length) for length in (SHORTEST_ROW << n for n in range(doublings + 1))]


def _batches(
    tokens: np.ndarray, spans: np.ndarray, batch_tokens: int, rng: np.random.Generator
) -> Iterator[PackedBatch]:
    """Packs pairs into rows, and rows of one length into batches. `spans` is [pairs, 3], as `Corpus.fetch` gives it."""
    # First-fit decreasing: within each group, the longest pairs are placed first.
    longer_side, group_of_pair = spans[:, 1:].max(axis=1), np.arange(len(spans)) // GROUP
    spans = spans[np.lexsort((-longer_side, group_of_pair))]
    row_of_pair, offsets, sentence_numbers, row_lengths = _first_fit(np.ascontiguousarray(spans[:, 1:]))
    for length in np.unique(row_lengths):
        rows = np.flatnonzero(row_lengths == length)
        batch_rows = max(1, batch_tokens // length)
        batch_count = math.ceil(len(rows) / batch_rows)
        # Rows go to the batches round-robin, so that no batch is nearly empty.
        row_in_batch, batch_of_row = np.divmod(rng.permutation(len(rows)), batch_count)
        row_starts = np.empty(len(row_lengths), np.int64)  # in the flattened [batches, rows, places]
        row_starts[rows] = (batch_of_row * batch_rows + row_in_batch) * length
        in_bucket = row_lengths[row_of_pair] == length  # [pairs]
        starts = row_starts[row_of_pair[in_bucket], None] + offsets[in_bucket]  # [pairs in the bucket, 2]
        size = batch_count * batch_rows * length
        flat = _lay_out(tokens, spans[in_bucket], starts, sentence_numbers[in_bucket], size)
        fields = [field.reshape(batch_count, batch_rows, length) for field in flat]
        for index in range(batch_count):
            yield PackedBatch(*(field[index] for field in fields))


def _lay_out(
    tokens: np.ndarray, spans: np.ndarray, starts: np.ndarray, sentence_numbers: np.ndarray, size: int
) -> PackedBatch:
    """Returns flat fields of `size` places, with each pair's source and target at its `starts`, [pairs, 2]."""

    def side(first_tokens: np.ndarray, lengths: np.ndarray, first_places: np.ndarray) -> np.ndarray:
        """[3, size]: one side's ids, positions and sentence numbers."""
        pair = np.repeat(np.arange(len(spans)), lengths)  # [tokens]
        position = np.arange(len(pair)) - (np.cumsum(lengths) - lengths)[pair]  # [tokens], within the sentence
        fields = np.zeros((3, size), np.int32)
        fields[:, first_places[pair] + position] = (
            tokens[first_tokens[pair] + position],
            position,
            sentence_numbers[pair],
        )
        return fields

    first_tokens, source_lengths, target_lengths = spans.T
    source, source_positions, source_sentences = side(first_tokens, source_lengths, starts[:, 0])
    target, target_positions, target_sentences = side(first_tokens + source_lengths, target_lengths, starts[:, 1])
    previous = np.full(size, START, np.int32)
    previous[1:] = np.where(target[:-1] == END, START, target[:-1])
    return PackedBatch(source, source_positions, source_sentences, target, target_positions, target_sentences, previous)


@numba.njit(cache=True)
def _first_fit(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Puts each pair in the first row of its group that has room for both sides.

    Args:
        lengths: [pairs, 2], of source and target.

    Returns:
        Each pair's row, [pairs]; where its sides start in that row, [pairs, 2]; its number in that row, [pairs];
        and each row's length, [rows].
    """
    pairs = len(lengths)
    rows = np.empty(pairs, np.int64)
    offsets = np.empty((pairs, 2), np.int64)
    numbers = np.empty(pairs, np.int64)
    row_lengths = np.zeros(pairs, np.int64)  # there are at most as many rows as pairs
    used = np.zeros((pairs, 3), np.int64)  # by row: source places, target places, sentences
    first_row = row_count = 0
    for pair in range(pairs):
        source, target = lengths[pair, 0], lengths[pair, 1]
        if pair % GROUP == 0:
            first_row = row_count
        row = first_row
        while row < row_count and (
            used[row, 0] + source > row_lengths[row] or used[row, 1] + target > row_lengths[row]
        ):
            row += 1
        if row == row_count:
            row_count += 1
            row_lengths[row] = SHORTEST_ROW
            while row_lengths[row] < max(source, target):
                row_lengths[row] *= 2
        rows[pair], offsets[pair, 0], offsets[pair, 1] = row, used[row, 0], used[row, 1]
        used[row, 0] += source
        used[row, 1] += target
        used[row, 2] += 1
        numbers[pair] = used[row, 2]
    return rows, offsets, numbers, row_lengths[:row_count]
