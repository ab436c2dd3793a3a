"""The parts that a recommender's graphs are made of: ids, stored arrays, sparse rows and top-k, in TensorFlow.

A batch has one *list* for each user that it asks about. A graph has one user more than the model, who stands for all
unknown ones. Items are padded likewise, up to a *width* that `top_items` can cut into blocks.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from refit_models.recommender.index import BlockIndex
from refit_models.recommender.interactions import Lines

_BLOCK = 64


class RequestLog(NamedTuple):
    """What a caller says that each user of a batch has had. Each field is [entries], in the order of the users."""

    lists: tf.Tensor  # int64: the user's place in the batch
    columns: tf.Tensor  # int64
    totals: tf.Tensor  # float32
    weights: tf.Tensor  # float32
    steps: tf.Tensor  # float32: how many steps the user has made since
    ages: tf.Tensor  # float32: in days, before the user's newest entry
    is_fresh: tf.Tensor  # bool: whether it adds to what the model knows of the user, and does not just repeat that

    @staticmethod
    def empty() -> RequestLog:
        return RequestLog(*(tf.zeros([0], spec.dtype) for spec in RequestLog.specs()))

    @staticmethod
    def specs() -> RequestLog:
        dtypes = tf.int64, tf.int64, tf.float32, tf.float32, tf.float32, tf.float32, tf.bool
        return RequestLog(*(tf.TensorSpec([None], dtype) for dtype in dtypes))

    @staticmethod
    def of(lines: Lines, is_fresh: bool, are_ratings: bool = False) -> RequestLog:
        """Merges lines as training does, into NumPy's arrays."""
        pairs, steps, keys = lines.pairs(are_ratings=are_ratings).normalized(), lines.steps_back(), lines.pair_keys()
        order = np.lexsort((steps, keys))
        last = order[np.diff(keys[order], prepend=-1) != 0]  # each pair's newest line
        days, newest = np.zeros(len(lines)) if lines.days is None else lines.days, np.zeros(lines.shape[0])
        newest[lines.rows[steps == 0]] = days[steps == 0]
        lists, columns = (side.astype(np.int64) for side in (pairs.rows, pairs.columns))
        steps, ages = (one[last].astype(np.float32) for one in (steps, newest[lines.rows] - days))
        return RequestLog(lists, columns, pairs.totals, pairs.weights, steps, ages, np.full(len(pairs), is_fresh))

    def of_lists(self, lists: slice) -> RequestLog:
        """Of a log in NumPy: the entries of some users, who are numbered from 0."""
        part = RequestLog(*(field[slice(*np.searchsorted(self.lists, [lists.start, lists.stop]))] for field in self))
        return part._replace(lists=part.lists - lists.start)


class IdSpelling(NamedTuple):
    """How a side's raw ids are read."""

    aliases: Mapping[str, str]
    """Ids to read as other ids."""
    respell: Callable[[tf.Tensor], tf.Tensor] = tf.strings.strip
    """Gives raw ids the spelling that the model's have."""


class IdTable(tf.Module):
    """A lookup from raw ids to their places in `ids`. An unknown id gets `len(ids)`, and an alias that of its id."""

    def __init__(self, ids: Sequence[str], spelling: IdSpelling) -> None:
        super().__init__()
        numbers = {name: number for number, name in enumerate(ids)}
        numbers |= {alias: numbers.get(name, len(ids)) for alias, name in spelling.aliases.items()}
        keys, values = np.array(list(numbers), object), np.fromiter(numbers.values(), np.int64)
        self.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), len(ids))
        self._respell = spelling.respell

    def lookup(self, ids: tf.Tensor) -> tf.Tensor:
        return self.table.lookup(self._respell(ids))


class IndexModule(tf.Module):
    """A `BlockIndex` inside a graph."""

    def __init__(self, index: BlockIndex) -> None:
        super().__init__()
        self.head, self.blocks, self.means = frozen(index.head), frozen(index.blocks), frozen(index.means)
        self._probes = index.probes

    def products(self, vectors: tf.Tensor, factors: tf.Variable) -> tf.Tensor:
        """Returns [lists, width]: each vector's products with the items that it probes, and 0 for the others."""

        def of_one(vector: tf.Tensor) -> tf.Tensor:
            best = tf.math.top_k(tf.linalg.matvec(self.means, vector), self._probes, sorted=False).indices
            items = tf.concat([self.head, tf.reshape(tf.gather(self.blocks, best), [-1])], axis=0)
            return tf.scatter_nd(items[:, None], tf.linalg.matvec(tf.gather(factors, items), vector), factors.shape[:1])

        return tf.map_fn(of_one, vectors, fn_output_signature=tf.TensorSpec(factors.shape[:1], tf.float32))


def frozen(array: np.ndarray, length: int | None = None, fill: Any = 0) -> tf.Variable:
    """Stores an array in a graph, with its first axis padded to `length`.

    It becomes a variable, since a graph's constants are limited to 2 GB.
    """
    if length is not None:
        array = np.concatenate([array, np.full((length - len(array), *array.shape[1:]), fill, array.dtype)])
    return tf.Variable(array, trainable=False)


def frozen_offsets(offsets: np.ndarray, rows: int) -> tf.Variable:
    """Stores the `indptr` of a sparse matrix that is padded with empty rows to `rows`."""
    return frozen(offsets.astype(np.int64), rows + 1, offsets[-1])


def entries_of(offsets: tf.Variable, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Lists the entries of these rows of a sparse matrix.

    For each entry it returns its row's place in `rows`, and its own place among all the matrix's entries.
    """
    splits, places = tf.raw_ops.RaggedRange(
        starts=tf.gather(offsets, rows), limits=tf.gather(offsets, rows + 1), deltas=tf.constant(1, tf.int64)
    )
    return segment_ids(splits), places


def segment_ids(splits: tf.Tensor) -> tf.Tensor:
    """Returns the row of each entry, from the rows' offsets. `tf.repeat` would take memory for the longest row."""
    starts = tf.math.unsorted_segment_sum(tf.ones_like(splits[1:]), splits[1:], splits[-1] + 1)
    return tf.cumsum(starts[:-1])


def is_nonzero(vectors: tf.Tensor) -> tf.Tensor:
    return tf.reduce_any(vectors != 0, axis=1)


def padded_width(items: int) -> int:
    """Rounds up to whole blocks, with at least one place left for the unknown item."""
    return (items // _BLOCK + 1) * _BLOCK


def mask_out(scores: tf.Tensor, coordinates: tf.Tensor) -> tf.Tensor:
    """Sets the scores at these coordinates to −∞, which keeps their items out of any list."""
    return tf.tensor_scatter_nd_update(scores, coordinates, tf.fill(tf.shape(coordinates)[:1], -np.inf))


def top_items(scores: tf.Tensor, top: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the best scores of [lists, width] and their items, as `tf.math.top_k` would, but faster.

    That op is slow for each score that it looks at. The best k items lie in the k blocks with the highest maxima, and a
    maximum is fast.
    """
    lists, blocks = tf.shape(scores)[0], scores.shape[1] // _BLOCK
    kept = tf.minimum(top, blocks)
    by_block = tf.reshape(scores, [lists * blocks, _BLOCK])
    maxima = tf.reshape(tf.reduce_max(by_block, axis=1), [lists, blocks])
    best_blocks = -tf.math.top_k(-tf.math.top_k(maxima, kept).indices, kept).values  # in order, so that ties are too
    inside = tf.gather(by_block, best_blocks + blocks * tf.range(lists)[:, None])
    values, places = tf.math.top_k(tf.reshape(inside, [lists, kept * _BLOCK]), top)
    return values, tf.cast(tf.gather(best_blocks, places // _BLOCK, batch_dims=1) * _BLOCK + places % _BLOCK, tf.int64)
