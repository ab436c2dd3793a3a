"""The predictor, which sends rows of codes down the trees and adds up their leaves.

The kernels take the arrays of a `Forest` under their own names, and `codes` as uint8 [columns, rows]. Node n reads
`codes[columns[n]]`. There are two ways down: `_descend` follows each row's path, and `_sweep` tests every row at every
split of a small tree, which is faster where each split is a few ranges of codes.
"""

import numpy as np

from refit_models.core.compat.numba import trailing_zeros
from refit_models.gbdt.model.forest import Forest
from refit_models.gbdt.parallel import kernel

_CELLS, _FEWEST_IN_A_TILE = 4096, 1024  # a tile of rows goes down a tree together, and its scores stay in the cache
_MOST_NODES_TO_SWEEP = 256  # a node's place in its tree must fit a byte
_FEWEST_ROWS_TO_SWEEP = 64
_MOST_RANGES = 15  # of one split
_MOST_PASSES = 256  # of one tree, each for one range; beyond that, `_descend` is faster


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
    ranges = np.empty((len(columns), 1 + _MOST_RANGES, 2), np.uint8)
    if span.stop - span.start >= _FEWEST_ROWS_TO_SWEEP:
        _find_ranges(forest.goes_right.view(np.uint64), ranges)
    tile = max(_CELLS // len(scores), _FEWEST_IN_A_TILE)
    nodes, places, sums = np.empty(tile, np.uint32), np.empty(tile, np.uint8), np.zeros((len(scores), tile))
    _add_scores(
        forest.roots, forest.depths, forest.outputs, columns.view(np.uint32), forest.children.view(np.uint32),
        forest.goes_right, ranges, forest.values, codes, span.start, span.stop, scores, at, float(factor),
        nodes, places, sums, np.empty(_MOST_NODES_TO_SWEEP),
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
    """Writes the leaf of row `start + i` to `nodes[i]`.

    All rows move one level at a time: their loads overlap, and no branch depends on the data.
    """
    for i in range(len(nodes)):
        nodes[i] = root
    for _ in range(depth):
        for i in range(len(nodes)):
            node = nodes[i]
            code = codes[columns[node], np.uint64(start + i)]
            side = (goes_right[node, code >> 3] >> (code & 7)) & 1  # bit `code` of the node's mask
            nodes[i] = children[node] + side


@kernel
def _find_ranges(goes_right: np.ndarray, ranges: np.ndarray) -> None:
    """Writes the ranges of codes, modulo 256, that each node sends right.

    `goes_right` is uint64 [nodes, 4], and `ranges` uint8 [nodes, 1 + _MOST_RANGES, 2]. `ranges[node, 0, 0]` is their
    number, or 0 if they are too many. After it come the first code and the length of each.
    """
    one = np.uint64(1)
    for node in range(len(goes_right)):
        own, starts, stops = ranges[node], 0, 0
        wraps = goes_right[node, 3] >> np.uint64(63)  # then the first stop is that of the last range
        for word in range(4):
            bits = goes_right[node, word]
            # For each code, the bit of the code before it. Index -1 wraps from code 0 around to 255.
            changes = bits ^ ((bits << one) | (goes_right[node, word - 1] >> np.uint64(63)))
            while changes:
                bit = np.uint64(trailing_zeros(changes))
                changes &= changes - one
                if (bits >> bit) & one:
                    starts += 1
                    own[min(starts, _MOST_RANGES), 0] = 64 * word + np.int64(bit)
                else:
                    stops += 1
                    own[min(stops - np.int64(wraps), _MOST_RANGES), 1] = 64 * word + np.int64(bit)
        own[0, 0] = starts if starts <= _MOST_RANGES else 0
        if wraps:
            own[own[0, 0], 1] = own[0, 1]
        for run in range(1, 1 + own[0, 0]):
            own[run, 1] -= own[run, 0]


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
    """Writes the leaf of row `start + i` to `places[i]`, counted from `root`. The tree's nodes stop before `end`.

    Every row is tested at every split, in bytes: a SIMD instruction then serves up to 64 rows.
    """
    for i in range(len(places)):
        places[i] = 0
    for node in range(root, end):
        if children[node] != node:
            column = codes[columns[node], start:]
            here, left_child = np.uint8(node - root), np.uint8(children[node] - root)
            for run in range(ranges[node, 0, 0], 0, -1):
                first, count, is_last = ranges[node, run, 0], ranges[node, run, 1], run == 1
                for i in range(len(places)):
                    is_in_range = np.uint8(column[i] - first) < count  # modulo 256
                    child = np.uint8(left_child + is_in_range)
                    # The rows that are here move, without a branch. Those that are in no range go left in the end.
                    places[i] += np.uint8(np.uint8(child - here) * ((places[i] == here) & (is_in_range | is_last)))


@kernel
def _add_scores(
    roots: np.ndarray,
    depths: np.ndarray,
    outputs: np.ndarray,
    columns: np.ndarray,
    children: np.ndarray,
    goes_right: np.ndarray,
    ranges: np.ndarray,  # from `_find_ranges`
    values: np.ndarray,
    codes: np.ndarray,
    start: int,
    stop: int,
    scores: np.ndarray,  # float32 [outputs, rows]; row `start` of the codes is row `at` here
    at: int,
    factor: float,
    all_nodes: np.ndarray,  # scratch: uint32 [tile]
    all_places: np.ndarray,  # scratch: uint8 [tile]
    sums: np.ndarray,  # scratch: float64 zeros [outputs, tile]
    tree_values: np.ndarray,  # scratch: float64 [_MOST_NODES_TO_SWEEP]
) -> None:
    """The loop of `add_scores`, a tile of rows at a time. It sums in float64 and rounds once, as the export does."""
    for first in range(start, stop, len(all_nodes)):
        count = min(len(all_nodes), stop - first)
        nodes, places = all_nodes[:count], all_places[:count]
        for tree in range(len(roots)):
            root = roots[tree]
            end = roots[tree + 1] if tree + 1 < len(roots) else len(children)
            can_sweep = count >= _FEWEST_ROWS_TO_SWEEP and end - root <= _MOST_NODES_TO_SWEEP
            if can_sweep:
                passes = 0
                for node in range(root, end):
                    can_sweep &= (ranges[node, 0, 0] > 0) | (children[node] == node)
                    passes += ranges[node, 0, 0]
                can_sweep &= passes <= _MOST_PASSES
            if can_sweep:
                _sweep(root, end, columns, children, ranges, codes, first, places)
                for k in range(values.shape[1]):
                    total = sums[outputs[tree] + k]
                    for node in range(root, end):
                        tree_values[node - root] = values[node, k]
                    for i in range(count):
                        total[i] += tree_values[places[i]]
            else:
                _descend(root, depths[tree], columns, children, goes_right, codes, first, nodes)
                for k in range(values.shape[1]):
                    total = sums[outputs[tree] + k]
                    for i in range(count):
                        total[i] += values[nodes[i], k]
        for output in range(len(scores)):
            target, total = scores[output, at + first - start :], sums[output]
            for i in range(count):
                target[i] += factor * total[i]
                total[i] = 0
