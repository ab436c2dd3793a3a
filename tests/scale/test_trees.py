"""Boosted trees in a group, against one worker with all the rows."""

import dataclasses

import numpy as np
import pytest
from pytest import approx

from refit_models.core.errors import InputError
from refit_models.gbdt import TreeConfig, fit
from refit_models.gbdt.boosting.booster import Booster
from refit_models.gbdt.data import binning, profile
from refit_models.gbdt.parallel import ThreadPool
from refit_models.gbdt.tree import gradient_pairs
from refit_models.gbdt.tree.row_blocks import RowBlock
from refit_models.training.checkpoints import Checkpointer
from tests.gbdt.tables import mixed, plain, same_model
from tests.scale.threads import in_group


def own_shard(rows, group, cuts=None):
    """Batches of up to 150 rows, and none for an empty shard. `cuts` are the ends of the shards, from 0 to 1."""
    if rows is None:
        return None
    own = slice(*(int(cut * len(rows)) for cut in cuts[group.rank :][:2])) if cuts else group.shard(len(rows))
    return [rows.take(np.arange(at, min(at + 150, own.stop))) for at in range(own.start, own.stop, 150)]


def train(size, config, rows, held=None, classes=0, cuts=None, **options):
    """Each worker's ensemble and curve."""

    def work(group):
        curve, tables = [], (own_shard(table, group, cuts) for table in (rows, held))
        return fit(config, *tables, classes=classes, on_round=lambda *a: curve.append(a), group=group, **options), curve

    return in_group(size, work)


def assert_as_alone(size, config, rows, held=None, classes=0, cuts=None, **options):
    curve = []
    alone = fit(config, rows, held, classes=classes, on_round=lambda *a: curve.append(a), **options)
    assert alone.finalized_trees
    for model, own_curve in train(size, config, rows, held, classes, cuts, **options):
        assert same_model(model, alone)
        assert np.array(own_curve, float) == approx(np.array(curve, float), rel=1e-12, nan_ok=True)


def with_weights(rows):
    """Some are zero, so that a row's position differs from its place in the input."""
    weights = np.random.default_rng(0).uniform(-0.5, 2, len(rows)).clip(0).astype(np.float32)
    return dataclasses.replace(rows, weights=weights)


def pseudo_huber(labels, scores):
    assert len(labels)
    return (scores - labels) / np.sqrt(1 + (scores - labels) ** 2), np.ones_like(scores)


@pytest.mark.parametrize(("size", "classes", "held"), [(1, 2, 600), (2, 2, 600), (3, 0, 600), (2, 3, 41), (3, 2, 0)])
def test_early_stopping_folds_and_the_final_fit(size, classes, held):
    config = TreeConfig(trees=30, learning_rate=0.8, patience=2, threads=1)
    assert_as_alone(size, config, mixed(701, classes), mixed(held, classes, 1) if held else None, classes)


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (0, {"row_fraction": 0.5, "dropout": 0.5, "average_last": 2, "reduction": "mean"}),
        (0, {"loss_derivatives": pseudo_huber, "pruning": "post", "tree_complexity": 1}),
        (0, {"loss": "quantile", "quantile": 0.7, "gradient_sampling": 0.5, "monotone": {"a": "increasing"}}),
        (2, {"growing": "layer_by_layer", "row_fraction": 0.7, "hessian_quantiles": 8}),
        (3, {"multiclass": "diagonal_hessian", "oblivious": True, "max_columns": 3}),
        (3, {"multiclass": "full_hessian", "category_splits": "single", "bins": 8}),
    ],
)
@pytest.mark.parametrize("cuts", [(0, 0.2, 0.9, 1), (0, 0, 0.5, 1)], ids=["uneven", "the chief has no rows"])
def test_options(classes, settings, cuts):
    config = TreeConfig(trees=3, max_depth=3, early_stopping=False, threads=1, **settings)
    assert_as_alone(3, config, with_weights(mixed(500, classes)), with_weights(mixed(2, classes, 1)), classes, cuts)


def test_thresholds_come_from_the_same_sample(monkeypatch):
    monkeypatch.setattr(profile, "_MOST_SAMPLE_ROWS", 300)
    monkeypatch.setattr(binning, "_DENSE_SAMPLE", 50)
    monkeypatch.setattr(binning, "_DENSE_SLOTS_AT_ONCE", 2)
    assert_as_alone(3, plain(trees=2, max_depth=4), with_weights(mixed(2000)), with_weights(mixed(900, seed=1)))


def test_a_warm_start():
    config = plain(trees=2, max_depth=3, l2=1)
    assert_as_alone(2, config, mixed(400, seed=1), parent=fit(config, mixed(300), classes=0))


def test_the_workers_find_a_layers_examples_between_them():
    config = plain(trees=2, max_depth=2, examples_per_layer=(100, 200))
    (first, _), (second, _) = train(2, config, mixed(1000))
    assert same_model(first, second)
    assert [first.forest.hessian_sums[1:3].sum(), first.forest.hessian_sums[3:7].sum()] == approx([100, 200])


def test_a_worker_bins_only_its_shard(monkeypatch):
    sizes, restart = [], RowBlock.restart
    monkeypatch.setattr(RowBlock, "restart", lambda block, *a: sizes.append(len(block)) or restart(block, *a))
    train(3, plain(), mixed(900))
    assert sizes == [300] * 3


def test_a_round_sends_the_root_and_one_child_of_each_split():
    rows = mixed(600)

    def sent(trees):
        def work(group):
            model = fit(plain(trees=trees, max_depth=3, l2=1), own_shard(rows, group), classes=0, group=group)
            assert model.forest.is_split[model.forest.roots[-1] :][:3].all()
            return group.bytes_summed

        return in_group(2, work)[0]

    bins = 1 + binning.choose_features(rows.slots, plain(), ThreadPool(1))[0].sizes.sum()
    assert sent(2) - sent(1) == 8 * (4 * bins + 6)


@pytest.mark.parametrize("saves", [2, 6], ids=["in the search", "in the final fit"])
def test_a_group_resumes_from_the_chiefs_checkpoint(tmp_path, monkeypatch, saves):
    problem = TreeConfig(trees=4, max_depth=3, threads=1), mixed(300, 2), mixed(500, 2, seed=1), 2
    options = {"checkpoints": tmp_path, "checkpoint_seconds": 0}
    expected, expected_curve = train(2, *problem)[0]
    saved, steps, save, step = [], [], Checkpointer.save, Booster.step

    def save_and_die(*arguments):
        saved.append(save(*arguments))
        if len(saved) == saves:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpointer, "save", save_and_die)
    with pytest.raises(KeyboardInterrupt):
        train(2, *problem, **options)
    monkeypatch.setattr(Booster, "step", lambda booster: steps.append(step(booster)))
    for model, curve in train(2, *problem, **options):
        assert same_model(model, expected)
        assert curve == expected_curve
    assert (len(saved), len(steps)) == (8, 2 * (8 - saves))

    def apart(group):
        tables, folder = (
            (own_shard(table, group) for table in problem[1:3]),
            tmp_path / ("" if group.is_chief else "own"),
        )
        fit(problem[0], *tables, classes=2, checkpoints=folder, group=group)

    with pytest.raises(InputError, match="different checkpoints"):
        in_group(2, apart)

    # Only the second worker's rows change, and both must start over.
    labels = np.r_[problem[1].labels[:-1], 1 - problem[1].labels[-1]]
    steps.clear()
    train(2, problem[0], dataclasses.replace(problem[1], labels=labels), *problem[2:], **options)
    assert len(steps) == 2 * 8


def test_what_only_the_whole_group_can_tell_is_refused(monkeypatch):
    rows = mixed(10)
    with pytest.raises(InputError, match="No training row"):
        train(2, plain(), dataclasses.replace(rows, weights=np.zeros(10, np.float32)))
    with pytest.raises(InputError, match="weights for all or for none"):
        in_group(2, lambda group: fit(plain(), [rows, with_weights(rows)][group.rank], classes=0, group=group))
    monkeypatch.setattr(gradient_pairs, "_MOST_ROWS", 9)
    with pytest.raises(InputError, match="can sum 9 rows, not 10"):
        train(2, plain(), rows)
