"""Shapley values against their definition, by trying every coalition."""

import itertools
import math

import numpy as np
import pytest
from pytest import approx

from refit_models.gbdt import contributions, fit
from tests.gbdt.tables import dense, mixed, plain


def by_brute_force(model, rows):
    forest, (used, player_of_feature) = model.forest, np.unique(model.features.slots, return_inverse=True)
    sides = np.unpackbits(forest.goes_right, axis=1, bitorder="little")
    codes = []
    model.visit_codes(rows, lambda span, found: codes.append(found), threads=1)

    def expected(node, known):
        """[rows, leaf width]"""
        left, feature = forest.children[node], forest.features[node]
        if left == node:
            return np.tile(forest.values[node], (len(rows), 1))
        weights = forest.hessian_sums[left : left + 2].astype(float) + 1e-30
        goes_right = sides[node, codes[0][feature], None] if player_of_feature[feature] in known else None
        right = weights[1] / weights.sum() if goes_right is None else goes_right
        return (1 - right) * expected(left, known) + right * expected(left + 1, known)

    def value(known):
        total = np.tile(model.bias.astype(float), (len(rows), 1))
        for root, output in zip(forest.roots, forest.outputs, strict=True):
            total[:, output : output + forest.values.shape[1]] += expected(root, known)
        return total

    players = range(len(used))
    values = {frozenset(s): value(s) for size in range(len(used) + 1) for s in itertools.combinations(players, size)}
    shares = [
        sum(
            (values[s | {i}] - v) / len(used) / math.comb(len(used) - 1, len(s))
            for s, v in values.items()
            if i not in s
        )
        for i in players
    ]
    return np.stack([*shares, values[frozenset()]], -1)


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (0, {"max_depth": 7, "trees": 1}),
        (2, {"max_depth": 5, "oblivious": True}),
        (3, {"max_depth": 3}),
        (3, {"max_depth": 4, "multiclass": "diagonal_hessian"}),
    ],
)
def test_they_are_those_of_brute_force(classes, settings):
    config = plain(**{"trees": 2, "l2": 1, "center_bias": True} | settings)
    model, rows = fit(config, mixed(80, classes), classes=classes), mixed(70, seed=1).slots
    assert contributions(model, rows, method="shap") == approx(by_brute_force(model, rows), abs=1e-5)


def test_two_features_that_matter_alike_get_the_same_share():
    rows = dense([[0, 0], [0, 1], [1, 0], [1, 1]], [0.0, 0, 0, 8])
    model = fit(plain(max_depth=2), rows, classes=0)
    assert contributions(model, rows.slots, method="shap")[3, 0] == approx([3, 3, 2])
    assert contributions(model, rows.slots)[3, 0] == approx([2, 4, 2])


def test_a_model_without_trees():
    rows = dense([0, 0], [3.0, 3])
    assert (
        contributions(fit(plain(center_bias=True), rows, classes=0), rows.slots, method="shap").tolist() == [[[3]]] * 2
    )
