"""The forest, which holds any number of trees in a few flat arrays."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from refit_models.gbdt.data.features import CODES

# A file holds the hessian sums under XGBoost's name for them.
_STORED_NAMES = {"hessian_sums": "covers"}


@dataclass(frozen=True)
class Forest:
    """Trees whose nodes are numbered tree by tree, and within a tree level by level.

    A leaf is its own child and sends no code to the right, so a row that has reached one stays there.
    """

    roots: np.ndarray  # int32 [trees]
    depths: np.ndarray  # int32 [trees]
    outputs: np.ndarray  # int32 [trees]: the first output that the tree adds to
    features: np.ndarray  # int32 [nodes]; a leaf repeats its root's
    children: np.ndarray  # int32 [nodes]: the left child; the right one follows it
    goes_right: np.ndarray  # uint8 [nodes, 32]: a bit for each code, lowest first
    values: np.ndarray  # float32 [nodes, 1], or [nodes, outputs] for vector leaves
    gains: np.ndarray  # float32 [nodes]
    hessian_sums: np.ndarray  # float32 [nodes]

    def __len__(self) -> int:
        return len(self.roots)

    @property
    def is_split(self) -> np.ndarray:
        """Bool [nodes]: false for a leaf."""
        return self.children != np.arange(len(self.children))

    @property
    def tree_of_node(self) -> np.ndarray:
        """For each node, the number of its tree."""
        return np.repeat(np.arange(len(self)), np.diff(self.roots, append=len(self.children)))

    def scaled(self, factor: float) -> Forest:
        """The same trees with their values times `factor`."""
        return self if factor == 1 else dataclasses.replace(self, values=self.values * np.float32(factor))

    def slice(self, start: int, stop: int) -> Forest:
        """The trees from `start` up to `stop`."""
        first, last = (int(self.roots[tree]) if tree < len(self) else len(self.children) for tree in (start, stop))
        trees, nodes = slice(start, stop), slice(first, last)
        return Forest(
            roots=self.roots[trees] - first,
            depths=self.depths[trees],
            outputs=self.outputs[trees],
            features=self.features[nodes],
            children=self.children[nodes] - first,
            goes_right=self.goes_right[nodes],
            values=self.values[nodes],
            gains=self.gains[nodes],
            hessian_sums=self.hessian_sums[nodes],
        )

    def split(self, sizes: np.ndarray) -> list[Forest]:
        """Consecutive parts with `sizes` trees each."""
        offsets = np.cumsum([0, *sizes])
        return [self.slice(start, stop) for start, stop in itertools.pairwise(offsets)]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The fields under the keys that they have in a file."""
        return {_stored_key(name): array for name, array in vars(self).items()}

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> Forest:
        return Forest(*(arrays[_stored_key(field.name)] for field in dataclasses.fields(Forest)))

    @staticmethod
    def empty(width: int = 1) -> Forest:
        """A forest without trees."""
        ints, floats = np.zeros(0, np.int32), np.zeros(0, np.float32)
        masks, values = np.zeros((0, CODES // 8), np.uint8), np.zeros((0, width), np.float32)
        return Forest(ints, ints, ints, ints, ints, masks, values, floats, floats)

    @staticmethod
    def concatenate(parts: Sequence[Forest]) -> Forest:
        """The trees of all parts, one after another."""
        parts = [part for part in parts if len(part)] or [Forest.empty()]
        if len(parts) == 1:
            return parts[0]
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])}
        node_counts, tree_counts = [len(part.children) for part in parts], [len(part) for part in parts]
        # Roots and children are numbers of nodes, so they move with their part.
        first_nodes = np.cumsum(node_counts) - node_counts
        arrays["roots"] += np.repeat(first_nodes, tree_counts)
        arrays["children"] += np.repeat(first_nodes, node_counts)
        return Forest(**arrays)


def _stored_key(field: str) -> str:
    return f"forest.{_STORED_NAMES.get(field, field)}"


WeightedForest = tuple[Forest, float]
"""Trees, and a factor on their values."""
