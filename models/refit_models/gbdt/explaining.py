"""Each row's contributions by slot (Saabas 2014): a split's slot is credited with the change in expected value."""

import numpy as np

from refit_models.gbdt.ensemble import Ensemble
from refit_models.gbdt.forest import Forest
from refit_models.gbdt.predicting import find_leaves
from refit_models.slots import SlotRows


def contributions(ensemble: Ensemble, rows: SlotRows, threads: int | None = None) -> np.ndarray:
    """Float64 [rows, outputs, used slots + 1], which sum to the raw scores. The last is the same for every row."""
    used, places = np.unique(ensemble.features.slots, return_inverse=True)
    return grouped_contributions(ensemble, rows, places, len(used), threads)


def grouped_contributions(
    ensemble: Ensemble, rows: SlotRows, group_of_feature: np.ndarray, groups: int, threads: int | None
) -> np.ndarray:
    forest, outputs = ensemble.forest, len(ensemble.bias)
    width, places = forest.values.shape[1], groups + 1
    splits = np.flatnonzero(forest.is_split)
    parents = np.arange(len(forest.children))  # a root is its own
    parents[forest.children[splits]] = parents[forest.children[splits] + 1] = splits
    expected = _expected_values(forest, splits)
    changes = expected - expected[parents]
    cells = forest.outputs[forest.tree_of_node] * places + group_of_feature[forest.features[parents]]

    result = np.zeros((len(rows), outputs, places))
    baseline = ensemble.bias.astype(np.float64)
    np.add.at(baseline, forest.outputs[:, None] + np.arange(width), expected[forest.roots])
    result[:, :, -1] = baseline

    def climb(span: slice, codes: np.ndarray) -> None:
        nodes, target = find_leaves(forest, codes), result[span].reshape(-1)
        row_starts = np.arange(codes.shape[1]) * outputs * places
        for _ in range(forest.depths.max(initial=0)):
            for k in range(width):
                target += np.bincount(
                    (cells[nodes] + row_starts + k * places).ravel(), changes[nodes, k].ravel(), len(target)
                )
            nodes = parents[nodes]

    ensemble.visit_codes(rows, climb, threads, most_rows=max(1, 2**18 // max(len(forest), 1)))
    return result


def _expected_values(forest: Forest, splits: np.ndarray) -> np.ndarray:
    """The mean of the leaves under each node, weighted by their hessian sums."""
    values, lefts = forest.values.astype(np.float64), forest.children[splits]
    covers = np.maximum(forest.covers.astype(np.float64), 1e-300)
    share = (covers[lefts] / (covers[lefts] + covers[lefts + 1]))[:, None]
    for _ in range(forest.depths.max(initial=0)):
        values[splits] = share * values[lefts] + (1 - share) * values[lefts + 1]
    return values
