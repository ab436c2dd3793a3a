"""The nodes of trees that are still growing, and their conversion to a `Forest`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from refit_models.gbdt.data.features import CODES
from refit_models.gbdt.model.forest import Forest
from refit_models.gbdt.parallel import kernel
from refit_models.gbdt.tree.split_kernels import LevelSplits

_LARGEST_GAIN = float(np.finfo(np.float32).max)


class Nodes(NamedTuple):
    """Room for the nodes of several trees, numbered in the order in which they are made.

    Node t is the root of tree t. The nodes of a level are consecutive, and a child comes after its parent. A node
    starts as a leaf, which is its own child, and may later be given a split.
    """

    features: np.ndarray  # int32 [nodes]; undefined in a leaf
    children: np.ndarray  # int32 [nodes]: the left child; the right one follows it
    goes_right: np.ndarray  # uint8 [nodes, 32]: a bit for each code, lowest first
    values: np.ndarray  # float64 [nodes, outputs of a tree]
    gains: np.ndarray  # float64 [nodes]
    hessian_sums: np.ndarray  # float64 [nodes]

    @staticmethod
    def empty(count: int, outputs: int) -> Nodes:
        features, children = np.empty((2, count), np.int32)
        goes_right = np.empty((count, CODES // 8), np.uint8)
        return Nodes(features, children, goes_right, np.empty((count, outputs)), np.empty(count), np.empty(count))

    def forest(self, count: int, outputs: np.ndarray) -> Forest:
        """A copy of the trees that have a split. `count` nodes are in use, and tree t adds to `outputs[t]`."""
        roots, depths, tree_outputs = np.empty((3, len(outputs)), np.int32)
        order, features, children = (np.empty(count, np.int32) for _ in range(3))
        trees, count = _order_by_tree(
            self.features, self.children, outputs, roots, depths, tree_outputs, order, features, children
        )
        order = order[:count]
        return Forest(
            roots=roots[:trees],
            depths=depths[:trees],
            outputs=tree_outputs[:trees],
            features=features[:count],
            children=children[:count],
            goes_right=self.goes_right.take(order, 0),
            values=self.values.take(order, 0).astype(np.float32),
            gains=np.minimum(self.gains.take(order), _LARGEST_GAIN).astype(np.float32),
            hessian_sums=self.hessian_sums.take(order).astype(np.float32),
        )


class GrowingTrees:
    """Trees that grow side by side. Their *level* is the newest nodes of all of them together."""

    def __init__(self, nodes: Nodes, outputs: np.ndarray, sums: np.ndarray) -> None:
        """Starts a tree for each of `outputs`, whose root has the `sums` (G, H), as [trees, channels, 2]."""
        self.nodes, self.count = nodes, len(outputs)
        self.outputs = outputs
        self.level_outputs = outputs  # [nodes of the level]: the output of each one's tree
        self.splits: list[LevelSplits] = []  # by depth
        add_leaves(nodes, 0, sums, np.zeros((len(outputs), nodes.values.shape[1])))

    @property
    def level_values(self) -> np.ndarray:
        """[nodes of the level, outputs of a tree]."""
        return self.nodes.values[self.count - len(self.level_outputs) : self.count]

    def add_level(self, splits: LevelSplits, values: np.ndarray) -> None:
        """Splits nodes of the level. Their children, with `values` [2 · splits, outputs], are the next level."""
        add_children(self.nodes, self.count - len(self.level_outputs), self.count, splits, values)
        self.count += len(values)
        self.level_outputs = self.level_outputs[splits.nodes].repeat(2)
        self.splits.append(splits)

    def forest(self) -> Forest:
        """The trees as they stand."""
        return self.nodes.forest(self.count, self.outputs)


@kernel
def add_leaves(nodes: Nodes, first: int, sums: np.ndarray, values: np.ndarray) -> None:
    """Makes a leaf for each of `values` [leaves, outputs], from node `first` on. `sums` is [leaves, channels, 2]."""
    for leaf in range(len(values)):
        node = first + leaf
        nodes.children[node], nodes.gains[node], nodes.hessian_sums[node] = node, 0, 0
        for byte in range(CODES // 8):
            nodes.goes_right[node, byte] = 0
        for output in range(values.shape[1]):
            nodes.values[node, output] = values[leaf, output]
            nodes.hessian_sums[node] += sums[leaf, output, 1]  # with several outputs, the hessian's trace


@kernel
def add_children(nodes: Nodes, first_parent: int, first_child: int, splits: LevelSplits, values: np.ndarray) -> None:
    """Gives `splits` to the level that starts at `first_parent`, and makes a child for each of `values`."""
    for split in range(len(values) // 2):
        node = first_parent + splits.nodes[split]
        nodes.features[node], nodes.gains[node] = splits.features[split], splits.gains[split]
        nodes.children[node] = first_child + 2 * split
        for byte in range(CODES // 8):
            bits = 0
            for bit in range(8):
                bits |= splits.goes_right[split, 8 * byte + bit] << bit
            nodes.goes_right[node, byte] = bits
    add_leaves(nodes, first_child, splits.child_sums, values)


@kernel
def prune(nodes: Nodes, count: int) -> None:
    """Takes back each split that gains nothing and leads to none that does."""
    for node in range(count - 1, -1, -1):  # children before their parents
        left = nodes.children[node]
        if left != node and nodes.gains[node] <= 0:
            has_two_leaves = nodes.children[left] == left and nodes.children[left + 1] == left + 1
            if has_two_leaves:
                nodes.children[node], nodes.gains[node] = node, 0
                for byte in range(CODES // 8):
                    nodes.goes_right[node, byte] = 0


@kernel
def _order_by_tree(
    node_features: np.ndarray,  # as in `Nodes`
    node_children: np.ndarray,
    outputs: np.ndarray,  # [trees]
    roots: np.ndarray,  # written, as are the rest; as in `Forest`
    depths: np.ndarray,
    tree_outputs: np.ndarray,
    order: np.ndarray,  # for each node of the forest, its number in `Nodes`
    features: np.ndarray,
    children: np.ndarray,
) -> tuple[int, int]:
    """Lists each tree's nodes breadth first, with `order` as the queue. Returns the numbers of trees and of nodes."""
    trees, end = 0, 0
    for root in range(len(outputs)):
        if node_children[root] == root:
            continue
        place, depth = end, 0
        order[place] = root
        roots[trees], tree_outputs[trees] = place, outputs[root]
        end += 1
        level_end = end
        while place < end:
            if place == level_end:
                depth, level_end = depth + 1, end
            node = order[place]
            left = node_children[node]
            if left == node:  # a leaf is given a feature that the tree uses, because prediction reads one
                features[place], children[place] = node_features[root], place
            else:
                features[place], children[place] = node_features[node], end
                order[end], order[end + 1] = left, left + 1
                end += 2
            place += 1
        depths[trees] = depth
        trees += 1
    return trees, end
