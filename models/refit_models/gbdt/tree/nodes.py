"""Trees while they grow: a list of layers, shared by the trees of one round."""

from dataclasses import dataclass

import numpy as np

from refit_models.gbdt.data.features import CODES
from refit_models.gbdt.model.forest import Forest
from refit_models.gbdt.tree.splitting import LevelSplits


@dataclass(frozen=True)
class TreeLayer:
    outputs: np.ndarray  # [nodes]: the tree of each node, by the first output that it adds to
    values: np.ndarray  # [nodes, outputs of a tree]
    hessian_sums: np.ndarray  # [nodes]


class TreeBuilder:
    """`splits[d]` turns nodes of `layers[d]` into `layers[d + 1]`, two children for each."""

    def __init__(self, roots: TreeLayer) -> None:
        self.layers = [roots]
        self.splits: list[LevelSplits] = []

    def extend(self, splits: LevelSplits, values: np.ndarray, hessian_sums: np.ndarray) -> None:
        self.layers.append(TreeLayer(self.layers[-1].outputs[splits.nodes].repeat(2), values, hessian_sums))
        self.splits.append(splits)

    def _surviving_splits(self) -> list[np.ndarray]:
        """For each depth, which splits gain something, or lead to one that does."""
        survives = [splits.gains > 0 for splits in self.splits]
        for depth in range(len(survives) - 1, 0, -1):
            surviving_nodes = self.splits[depth].nodes[survives[depth]]
            survives[depth - 1][surviving_nodes // 2] = True  # split s made the nodes 2s and 2s + 1
        return survives

    def forest(self, prune: bool) -> Forest:
        """The trees that have a split."""
        if not self.splits:
            return Forest.empty()

        # Number the nodes of all trees together, layer by layer. After the roots, each split has its two children.
        layer_offsets = np.cumsum([0, *(len(layer.outputs) for layer in self.layers)])
        node_count, root_count = layer_offsets[-1], layer_offsets[1]
        node_outputs = np.concatenate([layer.outputs for layer in self.layers])
        parents = np.concatenate([splits.nodes + layer_offsets[depth] for depth, splits in enumerate(self.splits)])

        # These are all [surviving splits, ...], and those of the roots come first.
        survives = np.concatenate(self._surviving_splits()) if prune else np.ones(len(parents), np.bool_)
        parents = parents[survives]
        left_children = root_count + 2 * np.flatnonzero(survives)
        split_features = np.concatenate([splits.features for splits in self.splits])[survives]
        split_gains = np.concatenate([splits.gains for splits in self.splits])[survives]
        split_sides = np.concatenate([splits.goes_right for splits in self.splits])[survives]
        roots = parents[parents < root_count]

        # The forest holds the kept nodes tree by tree. The stable sort leaves each tree's in order of level.
        kept = np.concatenate([roots, (left_children[:, None] + [0, 1]).ravel()])
        kept = kept[np.argsort(node_outputs[kept], kind="stable")]
        places = np.empty(node_count, np.int32)  # of each kept node, in the forest
        places[kept] = np.arange(len(kept))
        split_places, root_places = places[parents], places[roots]
        tree_sizes = np.diff(root_places, append=len(kept))
        last_nodes = kept[root_places + tree_sizes - 1]
        depths = np.searchsorted(layer_offsets, last_nodes, "right") - 1

        # Every node starts as a leaf, and then the splits are written over theirs.
        features = split_features[: len(roots)].astype(np.int32).repeat(tree_sizes)
        children = np.arange(len(kept), dtype=np.int32)
        gains = np.zeros(len(kept), np.float32)
        goes_right = np.zeros((len(kept), CODES // 8), np.uint8)
        features[split_places] = split_features
        children[split_places] = places[left_children]
        gains[split_places] = np.minimum(split_gains, np.finfo(np.float32).max)
        goes_right[split_places] = np.packbits(split_sides, axis=1, bitorder="little")
        return Forest(
            roots=root_places,
            depths=depths.astype(np.int32),
            outputs=node_outputs[roots].astype(np.int32),
            features=features,
            children=children,
            goes_right=goes_right,
            values=np.concatenate([layer.values for layer in self.layers])[kept].astype(np.float32),
            gains=gains,
            hessian_sums=np.concatenate([layer.hessian_sums for layer in self.layers])[kept].astype(np.float32),
        )
