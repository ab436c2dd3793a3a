"""Sends coded rows down trees."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from refit_models.gbdt.forest import Forest
from refit_models.gbdt.kernels import kernel

_TILE = 1024
_FEWEST_ROWS_TO_SWEEP = 64


def add_scores(
    forest: Forest,
    codes: np.ndarray,
    columns: np.ndarray,
    span: slice,
    scores: np.ndarray,
    at: int,
    factor: float = 1.0,
) -> None:
    """Adds the trees' values for the rows `codes[:, span]` to `scores[output, at:]`. Node n reads `columns[n]`."""
    ranges = np.empty((len(columns), 2), np.uint8)
    if span.stop - span.start >= _FEWEST_ROWS_TO_SWEEP:
        _find_ranges(forest.goes_right.view(np.uint64), ranges)
    _add_scores(
        forest.roots, forest.depths, forest.outputs, columns.view(np.uint32), forest.children.view(np.uint32),
        forest.goes_right, ranges, forest.values, codes, span.start, span.stop, scores, at, float(factor),
        np.empty(_TILE, np.uint32), np.empty(_TILE, np.uint8), np.empty((len(scores), _TILE)),
    )  # fmt: skip


def find_leaves(forest: Forest, codes: np.ndarray) -> np.ndarray:
    """The node at which each row of `codes` ends, as [trees, rows]."""
    leaves = np.empty((len(forest), codes.shape[1]), np.uint32)
    columns, children = forest.features.view(np.uint32), forest.children.view(np.uint32)
    for root, depth, nodes in zip(forest.roots, forest.depths, leaves, strict=True):
        _descend(root, depth, columns, children, forest.goes_right, codes, 0, nodes)
    return leaves.view(np.int32)


@kernel
def _descend(
    root: int,
    depth: int,
    columns: np.ndarray,
    children: np.ndarray,
    goes_right: np.ndarray,
    codes: np.ndarray,
    start: int,
    nodes: np.ndarray,
) -> None:
    """Moves many rows one level at a time: their loads overlap, and no branch depends on the data."""
    for i in range(len(nodes)):
        nodes[i] = root
    for _ in range(depth):
        for i in range(len(nodes)):
            node = nodes[i]
            code = codes[columns[node], np.uint64(start + i)]
            nodes[i] = children[node] + (goes_right[node, code >> 3] >> (code & 7) & 1)


@kernel
def _find_ranges(goes_right: np.ndarray, ranges: np.ndarray) -> None:
    """Writes (first, count) for each node whose right-going codes are one run modulo 256, and (0, 0) for the others."""
    for node in range(len(goes_right)):
        runs, first, stop = 0, 0, 0
        for w in range(4):
            bits = goes_right[node, w]
            before = bits << np.uint64(1) | goes_right[node, w - 1] >> np.uint64(63)
            rises, falls = bits & ~before, before & ~bits
            if rises:
                runs, first = (
                    runs + 1 + (rises & (rises - np.uint64(1)) != 0),
                    64 * w + int(np.int64(trailing_zeros(rises))),
                )
            if falls:
                stop = 64 * w + int(np.int64(trailing_zeros(falls)))
        ranges[node, 0], ranges[node, 1] = first, (stop - first) & 255 if runs == 1 else 0


@kernel
def _sweep(
    root: int,
    end: int,
    columns: np.ndarray,
    children: np.ndarray,
    ranges: np.ndarray,
    codes: np.ndarray,
    start: int,
    places: np.ndarray,
) -> None:
    """Asks every row every question of a small tree, in bytes: a vector instruction then serves up to 64 rows."""
    for i in range(len(places)):
        places[i] = 0
    for node in range(root, end):
        if children[node] != node:
            column, here, left = codes[columns[node], start:], np.uint8(node - root), np.uint8(children[node] - root)
            first, count = ranges[node, 0], ranges[node, 1]
            for i in range(len(places)):
                child = np.uint8(left + (np.uint8(column[i] - first) < count))
                places[i] = max(places[i], np.uint8(child * (places[i] == here)))


@kernel
def _add_scores(
    roots: np.ndarray,
    depths: np.ndarray,
    outputs: np.ndarray,
    columns: np.ndarray,
    children: np.ndarray,
    goes_right: np.ndarray,
    ranges: np.ndarray,
    values: np.ndarray,
    codes: np.ndarray,
    start: int,
    stop: int,
    scores: np.ndarray,
    at: int,
    factor: float,
    all_nodes: np.ndarray,
    all_places: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sums in float64 and rounds once, as the exported graph does."""
    for first in range(start, stop, _TILE):
        count = min(_TILE, stop - first)
        nodes, places = all_nodes[:count], all_places[:count]
        for output in range(len(scores)):
            for i in range(count):
                sums[output, i] = 0
        for tree in range(len(roots)):
            root, end = roots[tree], roots[tree + 1] if tree + 1 < len(roots) else len(children)
            sweeps = count >= _FEWEST_ROWS_TO_SWEEP and end - root <= 256
            for node in range(root, end if sweeps else root):
                sweeps &= (ranges[node, 1] > 0) | (children[node] == node)
            if sweeps:
                _sweep(root, end, columns, children, ranges, codes, first, places)
            else:
                _descend(root, depths[tree], columns, children, goes_right, codes, first, nodes)
            for k in range(values.shape[1]):
                total, leaves = sums[outputs[tree] + k], values[root:]
                for i in range(count if sweeps else 0):
                    total[i] += leaves[places[i], k]
                for i in range(0 if sweeps else count):
                    total[i] += values[nodes[i], k]
        for output in range(len(scores)):
            target = scores[output, at + first - start :]
            for i in range(count):
                target[i] += factor * sums[output, i]
