"""Each row's contributions by slot.

`saabas` credits a split's slot with the change in expected value along the row's path (Saabas 2014). `shap` gives exact
Shapley values, which do not depend on the order of the splits.
"""

from typing import Literal

import numpy as np

from refit_models.core.errors import InputError
from refit_models.gbdt.model.ensemble import Ensemble
from refit_models.gbdt.model.forest import Forest
from refit_models.gbdt.model.predicting import find_leaves
from refit_models.gbdt.model.shapley import ShapleyPaths
from refit_models.slots import SlotRows

Method = Literal["saabas", "shap"]
_PATHS_AT_ONCE = 2**18  # (row, tree) pairs


def contributions(
    ensemble: Ensemble, rows: SlotRows, threads: int | None = None, *, method: Method = "saabas"
) -> np.ndarray:
    """Float64 [rows, outputs, used slots + 1], which sum to the raw scores. The last is the same for every row."""
    used, places = np.unique(ensemble.features.slots, return_inverse=True)
    return grouped_contributions(ensemble, rows, places, len(used), threads, method)


def grouped_contributions(
    ensemble: Ensemble, rows: SlotRows, group_of_feature: np.ndarray, groups: int, threads: int | None, method: Method
) -> np.ndarray:
    """Float64 [rows, outputs, groups + 1]. Feature f is credited to `group_of_feature[f]`; the last is the baseline."""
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
