"""Trees as flat arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refit_models.gbdt.features import CODES


@dataclass(frozen=True)
class Forest:
    """Each tree's nodes lie together, level by level. A leaf is its own child and sends no code to the right."""

    roots: np.ndarray  # int32 [trees]
    depths: np.ndarray  # int32 [trees]
    outputs: np.ndarray  # int32 [trees]: the first output that the tree adds to
    features: np.ndarray  # int32 [nodes]; a leaf repeats its root's
    children: np.ndarray  # int32 [nodes]: the left child; the right one follows it
    goes_right: np.ndarray  # uint8 [nodes, 32]: a bit for each code, lowest first
    values: np.ndarray  # float32 [nodes, 1], or [nodes, outputs] for vector leaves
    gains: np.ndarray  # float32 [nodes]
    covers: np.ndarray  # float32 [nodes]: hessian sums

    def __len__(self) -> int:
        return len(self.roots)

    @property
    def is_split(self) -> np.ndarray:
        return self.children != np.arange(len(self.children))

    @property
    def tree_of_node(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), np.diff(self.roots, append=len(self.children)))

    def scaled(self, factor: float) -> Forest:
        return self if factor == 1 else dataclasses.replace(self, values=self.values * np.float32(factor))

    def slice(self, start: int, stop: int) -> Forest:
        """The trees from `start` up to `stop`."""
        first, last = (int(self.roots[tree]) if tree < len(self) else len(self.children) for tree in (start, stop))
        trees, nodes = slice(start, stop), slice(first, last)
        return Forest(
            self.roots[trees] - first, self.depths[trees], self.outputs[trees], self.features[nodes],
            self.children[nodes] - first, self.goes_right[nodes], self.values[nodes], self.gains[nodes],
            self.covers[nodes],
        )  # fmt: skip

    @staticmethod
    def empty(width: int = 1) -> Forest:
        ints, floats = np.zeros(0, np.int32), np.zeros(0, np.float32)
        masks, values = np.zeros((0, CODES // 8), np.uint8), np.zeros((0, width), np.float32)
        return Forest(ints, ints, ints, ints, ints, masks, values, floats, floats)

    @staticmethod
    def concatenate(parts: Sequence[Forest]) -> Forest:
        parts = [part for part in parts if len(part)] or [Forest.empty()]
        if len(parts) == 1:
            return parts[0]
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])}
        nodes = [len(part.children) for part in parts]
        shifts = np.cumsum(nodes) - nodes
        arrays["roots"] += np.repeat(shifts, [len(part) for part in parts])
        arrays["children"] += np.repeat(shifts, nodes)
        return Forest(**arrays)


Weighted = tuple[Forest, float]
"""Trees, and a factor on their values."""
