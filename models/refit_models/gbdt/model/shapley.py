"""Exact Shapley values of an ensemble, as TreeSHAP defines them (Lundberg et al. 2020).

Where a player is absent, a row goes down both sides of its splits, in the shares of their hessian sums. On the path
to a leaf, let z be the product of a player's shares, and o be 1 if the row takes all of that player's turns, else 0.
The leaf then adds to player i its value times (oᵢ − zᵢ) ∫₀¹ Πⱼ≠ᵢ (zⱼ + t(oⱼ − zⱼ)) dt (Owen 1972). That is a
polynomial of a degree below the depth, so Gauss-Legendre quadrature at half as many points is exact.
"""

import numpy as np

from refit_models.gbdt.model.forest import Forest
from refit_models.gbdt.parallel import kernel

_LEAST_SHARE = 1e-12  # of a node without rows, so that no factor is zero
_TILE = 64  # rows that go through a tree together


class ShapleyPaths:
    """What the kernel needs of each node besides the forest's own arrays. A node stands for the turn into it."""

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
    """One pass down each tree for the products, and one up for their sums.

    Each turn gives its player (o − z) / factor for every leaf under it, and takes back what the previous turn gave.
    """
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
