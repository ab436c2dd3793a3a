"""A forest as the attributes of ONNX's TreeEnsembleRegressor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import numpy_helper

from refit_models.gbdt.data.encoding import category_codes
from refit_models.gbdt.data.features import CATEGORY, MISSING
from refit_models.gbdt.model.ensemble import Ensemble

_PRESENT = 1  # the code of a row that holds the feature's id


class SlotColumn(NamedTuple):
    """Where a slot is in the matrix that the trees read."""

    position: int
    ids: np.ndarray | None
    """For a category, the id that each value 0, 1, … of the column stands for; negative for a gap."""


class _Node(NamedTuple):
    treeids: int
    nodeids: int
    modes: str = "LEAF"
    featureids: int = 0
    value: float = 0
    truenodeids: int = 0
    falsenodeids: int = 0
    missing_value_tracks_true: int = 0


def tree_attributes(ensemble: Ensemble, columns: Mapping[int, SlotColumn]) -> dict[str, Any]:
    """`columns` are by slot."""
    forest, features = ensemble.forest, ensemble.features
    goes_right = np.unpackbits(forest.goes_right, axis=1, bitorder="little").astype(bool)  # [nodes, codes]
    is_split, sizes = forest.is_split, features.sizes
    nodes: list[_Node] = []
    targets: list[tuple[int, int, int, float]] = []

    def tests(node: int) -> tuple[list[tuple[str, float]], bool, bool]:
        """Conditions, whether a row that meets any of them goes right, and whether a gap counts as meeting them."""
        feature, right = forest.features[node], goes_right[node]
        if (ids := columns[features.slots[feature]].ids) is None:
            bounds = [-np.inf, *features.points_of(feature), np.inf]
            on_the_left = int(np.sum(~right[1 : sizes[feature] + 1]))
            return [("BRANCH_LEQ" if on_the_left else "BRANCH_LT", bounds[on_the_left])], False, not right[MISSING]
        if features.ids[feature] == CATEGORY:
            codes = np.where(ids < 0, MISSING, category_codes(features.points_of(feature)).take(ids + 1, mode="clip"))
        else:
            codes = np.where(ids == features.ids[feature], _PRESENT, MISSING)
        fewer_go_right = 2 * right[codes].sum() <= len(codes)
        places = np.flatnonzero(right[codes] == fewer_go_right).tolist() or [-1]
        return [("BRANCH_EQ", place) for place in places], bool(fewer_go_right), False

    for tree, root in enumerate(forest.roots.tolist()):
        first = len(nodes)
        # Each entry is a node of ours, and the nodes of ONNX's that lead to it by their true branch.
        pending: list[tuple[int, range]] = [(root, range(0))]
        while pending:
            node, parents = pending.pop()
            number = len(nodes) - first
            for parent in parents:
                nodes[parent] = nodes[parent]._replace(truenodeids=number)
            if not is_split[node]:
                nodes.append(_Node(tree, number))
                outputs = enumerate(forest.values[node].tolist(), int(forest.outputs[tree]))
                targets += [(tree, number, output, value) for output, value in outputs]
                continue
            conditions, true_is_right, gap_is_true = tests(node)
            column = columns[features.slots[forest.features[node]]].position
            pending.append((forest.children[node] + true_is_right, range(len(nodes), len(nodes) + len(conditions))))
            pending.append((forest.children[node] + (not true_is_right), range(0)))  # it comes next
            for at, (mode, value) in enumerate(conditions, number):
                nodes.append(_Node(tree, at, mode, column, value, 0, at + 1, int(gap_is_true)))

    def doubles(values: Any) -> Any:
        return numpy_helper.from_array(np.array(values, np.float64))

    fields = dict(zip(_Node._fields, zip(*nodes, strict=True), strict=True))
    trees, leaves, outputs_, weights = zip(*targets, strict=True)
    return {
        "nodes_values_as_tensor": doubles(fields.pop("value")),
        **{f"nodes_{name}": values for name, values in fields.items()},
        "target_treeids": trees,
        "target_nodeids": leaves,
        "target_ids": outputs_,
        "target_weights_as_tensor": doubles(weights),
        "base_values_as_tensor": doubles(ensemble.bias),
        "n_targets": len(ensemble.bias),
    }
