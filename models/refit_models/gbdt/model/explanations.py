"""Explanations: each slot's contribution to a row's raw score, by one of two methods.

`saabas` credits a split's slot with the change in expected value along the row's path (Saabas 2014). `shap` gives exact
Shapley values, which do not depend on the order of the splits.
"""

from typing import Literal

import numpy as np

from refit_models.core.errors import InputError
from refit_models.gbdt.model.ensemble import Ensemble
from refit_models.gbdt.model.forest import Forest
from refit_models.gbdt.model.predictor import find_leaves
from refit_models.gbdt.parallel import kernel
from refit_models.slots import SlotRows

Method = Literal["saabas", "shap"]
_PATHS_AT_ONCE = 2**18  # (row, tree) pairs
_LEAST_SHARE = 1e-12  # of a node without rows, so that no factor is zero
_TILE = 64  # rows that go through a tree together


def contributions(
    ensemble: Ensemble, rows: SlotRows, threads: int | None = None, *, method: Method = "saabas"
) -> np.ndarray:
    """Each used slot's contribution to each row's raw scores, as float64 [rows, outputs, used slots + 1].

    They sum to the raw scores. The last is the baseline, which is the same for every row.
    """
    used, places = np.unique(ensemble.features.slots, return_inverse=True)
    return grouped_contributions(ensemble, rows, places, len(used), threads, method)


def grouped_contributions(
    ensemble: Ensemble, rows: SlotRows, group_of_feature: np.ndarray, groups: int, threads: int | None, method: Method
) -> np.ndarray:
    """The same by groups of features, as [rows, outputs, groups + 1]. Feature f is in `group_of_feature[f]`."""
    if method not in ("saabas", "shap"):
        raise InputError(f"method must be 'saabas' or 'shap', not {method!r}.")
    forest, outputs = ensemble.forest, len(ensemble.bias)
    leaf_width, columns = forest.values.shape[1], groups + 1
    splits = np.flatnonzero(forest.is_split)
    parents = np.arange(len(forest.children))  # a root is its own
    parents[forest.children[splits]] = parents[forest.children[splits] + 1] = splits
    shares = _shares(forest, splits)
    expected = _expected_values(forest, splits, shares)  # [nodes, leaf width]
    changes = expected - expected[parents]
    # Where each node's change goes in a row's flattened [outputs, columns].
    cell_of_node = forest.outputs[forest.tree_of_node] * columns + group_of_feature[forest.features[parents]]

    result = np.zeros((len(rows), outputs, columns))
    baseline = ensemble.bias.astype(np.float64)
    np.add.at(baseline, forest.outputs[:, None] + np.arange(leaf_width), expected[forest.roots])
    result[:, :, -1] = baseline
    if method == "shap":
        paths = ShapleyPaths(forest, parents, shares, group_of_feature.astype(np.int64))
        ensemble.visit_codes(rows, lambda span, codes: paths.add(codes, result[span]), threads)
        return result

    def add_paths(span: slice, codes: np.ndarray) -> None:
        """Adds the change at each node from the rows' leaves up to the roots."""
        nodes = find_leaves(forest, codes)  # [trees, rows]
        target = result[span].reshape(-1)
        row_starts = np.arange(codes.shape[1]) * outputs * columns
        for _ in range(forest.depths.max(initial=0)):
            for k in range(leaf_width):
                cells = row_starts + cell_of_node[nodes] + k * columns
                target += np.bincount(cells.ravel(), weights=changes[nodes, k].ravel(), minlength=len(target))
            nodes = parents[nodes]

    ensemble.visit_codes(rows, add_paths, threads, most_rows=max(1, _PATHS_AT_ONCE // max(len(forest), 1)))
    return result


def _shares(forest: Forest, splits: np.ndarray) -> np.ndarray:
    """Each node's part of its own and its sibling's hessian sum."""
    shares, lefts = np.ones(len(forest.children)), forest.children[splits]
    hessian_sums = np.maximum(forest.hessian_sums.astype(np.float64), 1e-300)
    shares[lefts] = hessian_sums[lefts] / (hessian_sums[lefts] + hessian_sums[lefts + 1])
    shares[lefts + 1] = 1 - shares[lefts]
    return shares


def _expected_values(forest: Forest, splits: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The mean of the leaves under each node, weighted by their hessian sums."""
    values, lefts = forest.values.astype(np.float64), forest.children[splits]
    left_fraction = shares[lefts, None]
    for _ in range(forest.depths.max(initial=0)):
        values[splits] = left_fraction * values[lefts] + (1 - left_fraction) * values[lefts + 1]
    return values


class ShapleyPaths:
    """Computes exact Shapley values, as TreeSHAP defines them (Lundberg et al. 2020).

    A *player* is a group of features. Where a player is absent, a row goes down both sides of its splits, in the shares
    of their hessian sums. On the path to a leaf, let z be the product of a player's shares, and o be 1 if the row takes
    all of that player's turns, else 0. The leaf then adds to player i its value times (oᵢ − zᵢ) ∫₀¹ Πⱼ≠ᵢ (zⱼ + t(oⱼ −
    zⱼ)) dt (Owen 1972). That is a polynomial of a degree below the depth, so Gauss-Legendre quadrature at half as many
    points is exact.

    In its arrays, a node stands for the turn into it.
    """

    def __init__(self, forest: Forest, parents: np.ndarray, shares: np.ndarray, player_of_feature: np.ndarray) -> None:
        """`parents` has each root as its own, and `shares` each node's part of its parent's hessian sum."""
        nodes, depth = np.arange(len(parents)), int(forest.depths.max(initial=1))
        self._forest, self._parents = forest, parents
        self._players = np.where(parents == nodes, -1, player_of_feature[forest.features[parents]])
        # The same player's last turn before this one. The root, whose z and o are 1, stands for none.
        self._previous, above = forest.roots[forest.tree_of_node].astype(np.int64), nodes
        self._zeros = np.where(parents == nodes, 1, np.maximum(shares, _LEAST_SHARE))
        own_shares = self._zeros.copy()
        for _ in range(depth):
            above = parents[above]
            same = (self._players[above] == self._players) & (self._players >= 0)
            self._previous = np.where(same, np.maximum(self._previous, above), self._previous)
            self._zeros[same] *= own_shares[above[same]]
        points, weights = np.polynomial.legendre.leggauss((depth + 1) // 2)
        self._quadrature = np.stack([(points + 1) / 2, weights / 2], 1)
        self._largest_tree = int(np.diff(forest.roots, append=len(nodes)).max(initial=0))

    def add(self, codes: np.ndarray, result: np.ndarray) -> None:
        """Adds the values of the rows `codes` [features, rows] to `result` [rows, outputs, players or more]."""
        forest, scratch = self._forest, np.empty((5, self._largest_tree, _TILE))
        for start in range(0, len(result), _TILE):
            tile = np.ascontiguousarray(codes[:, start : start + _TILE])
            sums = np.zeros((*result.shape[1:], tile.shape[1]))
            _add_values(
                forest.roots, forest.outputs, forest.features, forest.children, forest.goes_right, forest.values,
                self._parents, self._players, self._previous, self._zeros, self._quadrature, tile, sums, scratch,
            )  # fmt: skip
            result[start : start + _TILE] += sums.transpose(2, 0, 1)


@kernel
def _add_values(
    roots: np.ndarray,
    outputs: np.ndarray,
    features: np.ndarray,
    children: np.ndarray,
    goes_right: np.ndarray,
    values: np.ndarray,
    parents: np.ndarray,
    players: np.ndarray,
    previous: np.ndarray,
    zeros: np.ndarray,
    quadrature: np.ndarray,  # [points, 2]: t and its weight
    codes: np.ndarray,  # uint8 [features, rows]
    sums: np.ndarray,  # added to: [outputs, players, rows]
    scratch: np.ndarray,  # [5, nodes of a tree, rows or more]
) -> None:
    """Adds the Shapley values to `sums`, in one pass down each tree for the products and one up for their sums.

    Each turn gives its player (o − z) / factor for every leaf under it, and takes back what the previous turn gave.
    """
    # For each node and row: o; 1 / factor, where factor = z + t(o − z); the product of the path's factors; (o − z) /
    # factor; and the sum of value · product over the leaves below.
    ones, inverses, products, slopes, below = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    rows = codes.shape[1]
    for tree in range(len(roots)):
        root = roots[tree]
        size = (roots[tree + 1] if tree + 1 < len(roots) else len(children)) - root
        for i in range(rows):
            ones[0, i], inverses[0, i], products[0, i], slopes[0, i] = 1.0, 1.0, 1.0, 0.0
        for n in range(1, size):
            parent, before = parents[root + n], previous[root + n] - root
            side, column = root + n - children[parent], codes[features[parent]]
            for i in range(rows):
                turn = (goes_right[parent, column[i] >> 3] >> (column[i] & 7)) & 1
                ones[n, i] = ones[before, i] * (turn == side)

        for point in range(len(quadrature)):
            t, weight = quadrature[point, 0], quadrature[point, 1]
            for n in range(1, size):
                zero, parent, before = zeros[root + n], parents[root + n] - root, previous[root + n] - root
                off, on = zero * (1 - t), zero * (1 - t) + t  # the factor where o is 0, and where it is 1
                inverse_off, inverse_on = 1 / off, 1 / on
                for i in range(rows):
                    follows = ones[n, i] > 0
                    products[n, i] = products[parent, i] * inverses[before, i] * (on if follows else off)
                    inverses[n, i] = inverse_on if follows else inverse_off
                    slopes[n, i] = (ones[n, i] - zero) * inverses[n, i]
            for k in range(values.shape[1]):
                for n in range(size - 1, 0, -1):
                    left, before = children[root + n] - root, previous[root + n] - root
                    if left == n:
                        value = weight * values[root + n, k]
                        for i in range(rows):
                            below[n, i] = value * products[n, i]
                    else:
                        for i in range(rows):
                            below[n, i] = below[left, i] + below[left + 1, i]
                    target = sums[outputs[tree] + k, players[root + n]]
                    for i in range(rows):
                        target[i] += below[n, i] * (slopes[n, i] - slopes[before, i])
