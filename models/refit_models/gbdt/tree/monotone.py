"""Monotone constraints, which are kept by bounds on the nodes' values.

A split on a constrained feature must order its children as the constraint says. The midpoint of their values then
bounds everything under each, so no later split can undo that order.
"""

import numpy as np

from refit_models.gbdt.tree.leaf_values import DiagonalNewton
from refit_models.gbdt.tree.split_kernels import LevelSplits


class MonotoneBounds:
    """The least and the greatest value of each node of a level, for trees with one output."""

    def __init__(self, directions: np.ndarray, rule: DiagonalNewton, learning_rate: float, roots: int) -> None:
        """`directions` is +1, −1 or 0 for each feature."""
        self._directions, self._rule, self._learning_rate = directions, rule, learning_rate
        self._bounds = np.tile([-np.inf, np.inf], (roots, 1))  # [nodes, 2]: (least, greatest)

    def of_steps(self, bases: np.ndarray) -> np.ndarray:
        """[nodes, 2]: the bounds on the Newton step of a child whose value adds to `bases` [nodes, 1]."""
        return (self._bounds - bases) / self._learning_rate

    def descend(self, splits: LevelSplits, bases: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Moves on to the children, and gives their `values` [2 · splits, 1] as the constraints allow them."""
        bounds, directions = self._bounds[splits.nodes], self._directions[splits.features]
        pairs = np.clip(values.reshape(-1, 2), bounds[:, :1], bounds[:, 1:])
        # An oblivious level's split may suit only some of its nodes. In the others both sides get one value.
        parent_steps = self._rule.weights(splits.child_sums[::2] + splits.child_sums[1::2])
        pooled = np.clip(bases[splits.nodes] + self._learning_rate * parent_steps, bounds[:, :1], bounds[:, 1:])
        pairs = np.where((directions * (pairs[:, 1] - pairs[:, 0]) < 0)[:, None], pooled, pairs)

        # The midpoint is the greatest value under the lower child, and the least under the higher one.
        children, middles = bounds[:, None].repeat(2, 1), pairs.mean(1)  # [splits, sides, 2]
        constrained = np.flatnonzero(directions)
        lower_sides = (directions[constrained] < 0).astype(int)
        children[constrained, lower_sides, 1] = children[constrained, 1 - lower_sides, 0] = middles[constrained]
        self._bounds = children.reshape(-1, 2)
        return pairs.reshape(-1, 1)
