"""Trees while they grow: a list of layers, shared by the trees of one round."""

from dataclasses import dataclass

import numpy as np

from refit_models.gbdt.features import CODES
from refit_models.gbdt.forest import Forest
from refit_models.gbdt.splits import Splits


@dataclass(frozen=True)
class Layer:
    outputs: np.ndarray  # the tree of each node, by the first output that it adds to
    values: np.ndarray
    covers: np.ndarray


class Sapling:
    """`splits[d]` turns nodes of `layers[d]` into `layers[d + 1]`, two children for each."""

    def __init__(self, roots: Layer) -> None:
        self.layers = [roots]
        self.splits: list[Splits] = []

    def extend(self, splits: Splits, values: np.ndarray, covers: np.ndarray) -> None:
        self.layers.append(Layer(self.layers[-1].outputs[splits.nodes].repeat(2), values, covers))
        self.splits.append(splits)

    def _surviving_splits(self) -> list[np.ndarray]:
        """Which splits gain something, or lead to one that does."""
        alive = [splits.gains > 0 for splits in self.splits]
        for depth in range(len(alive) - 1, 0, -1):
            alive[depth - 1][self.splits[depth].nodes[alive[depth]] // 2] = True
        return alive

    def forest(self, prune: bool) -> Forest:
        """The trees that have a split."""
        if not self.splits:
            return Forest.empty()
        firsts = np.cumsum([0, *(len(layer.outputs) for layer in self.layers)])
        count, root_count = firsts[-1], firsts[1]
        parents = np.concatenate([splits.nodes + first for splits, first in zip(self.splits, firsts, strict=False)])
        alive = np.concatenate(self._surviving_splits()) if prune else np.ones(len(parents), np.bool_)
        parents, lefts = parents[alive], root_count + 2 * np.flatnonzero(alive)
        roots = parents[parents < root_count]

        outputs = np.concatenate([layer.outputs for layer in self.layers])
        kept = np.concatenate([roots, (lefts[:, None] + [0, 1]).ravel()])
        kept = kept[np.argsort(outputs[kept], kind="stable")]
        places = np.empty(count, np.int32)
        places[kept] = np.arange(len(kept))
        at, root_places = places[parents], places[roots]
        sizes = np.diff(root_places, append=len(kept))

        split_features = np.concatenate([splits.features for splits in self.splits])[alive]
        features = split_features[: len(roots)].astype(np.int32).repeat(sizes)
        children, gains = np.arange(len(kept), dtype=np.int32), np.zeros(len(kept), np.float32)
        goes_right = np.zeros((len(kept), CODES // 8), np.uint8)
        features[at], children[at] = split_features, places[lefts]
        gains[at] = np.minimum(
            np.concatenate([splits.gains for splits in self.splits])[alive], np.finfo(np.float32).max
        )
        goes_right[at] = np.packbits(np.concatenate([splits.goes_right for splits in self.splits])[alive], 1, "little")
        return Forest(
            roots=root_places,
            depths=(np.searchsorted(firsts, kept[root_places + sizes - 1], "right") - 1).astype(np.int32),
            outputs=outputs[roots].astype(np.int32),
            features=features,
            children=children,
            goes_right=goes_right,
            values=np.concatenate([layer.values for layer in self.layers])[kept].astype(np.float32),
            gains=gains,
            covers=np.concatenate([layer.covers for layer in self.layers])[kept].astype(np.float32),
        )
