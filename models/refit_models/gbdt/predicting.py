"""Sends coded rows down trees."""

import numpy as np

from refit_models.gbdt.forest import Forest
from refit_models.gbdt.kernels import kernel

_TILE = 512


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
    _add_scores(
        forest.roots, forest.depths, forest.outputs, columns.view(np.uint32), forest.children.view(np.uint32),
        forest.goes_right, forest.values, codes, span.start, span.stop, scores, at, float(factor),
        np.empty(_TILE, np.uint32), np.empty((len(scores), _TILE)),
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
def _add_scores(
    roots: np.ndarray,
    depths: np.ndarray,
    outputs: np.ndarray,
    columns: np.ndarray,
    children: np.ndarray,
    goes_right: np.ndarray,
    values: np.ndarray,
    codes: np.ndarray,
    start: int,
    stop: int,
    scores: np.ndarray,
    at: int,
    factor: float,
    scratch: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sums in float64 and rounds once, as the exported graph does."""
    for first in range(start, stop, _TILE):
        nodes = scratch[: min(_TILE, stop - first)]
        for output in range(len(scores)):
            for i in range(len(nodes)):
                sums[output, i] = 0
        for tree in range(len(roots)):
            _descend(roots[tree], depths[tree], columns, children, goes_right, codes, first, nodes)
            for k in range(values.shape[1]):
                total = sums[outputs[tree] + k]
                for i in range(len(nodes)):
                    total[i] += values[nodes[i], k]
        for output in range(len(scores)):
            target = scores[output, at + first - start :]
            for i in range(len(nodes)):
                target[i] += factor * sums[output, i]
