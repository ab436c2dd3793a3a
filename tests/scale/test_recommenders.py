"""WALS in a group, against one worker with all the pairs."""

import contextlib
import dataclasses

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from refit_models.core.errors import InputError
from refit_models.core.group import SINGLE_WORKER
from refit_models.recommender import training
from refit_models.recommender.config import RecommenderConfig
from refit_models.recommender.interactions import Interactions, Lines
from refit_models.recommender.model import RankerChoice
from refit_models.recommender.ranker import train_second_stage
from refit_models.wals import WALS, entries
from tests.scale.threads import in_group
from tests.wals.logs import split_by_time, taste_log, weekly_lines

MATRIX = scipy.sparse.random(90, 41, density=0.2, format="csr", dtype=np.float32, random_state=0)
LOG = taste_log()


@pytest.fixture(autouse=True)
def unlocked(monkeypatch):
    """Python 3.10's `cached_property` has one lock for all instances, which workers that are threads would share."""
    monkeypatch.setattr(Interactions.typical_total, "lock", contextlib.nullcontext(), raising=False)
    monkeypatch.setattr(Interactions.count, "lock", contextlib.nullcontext(), raising=False)


def own_rows(group):
    inside = np.zeros(MATRIX.shape[0], np.float32)
    inside[group.shard(len(inside))] = 1
    return scipy.sparse.csr_matrix(MATRIX.toarray() * inside[:, None])


@pytest.mark.parametrize(
    "settings", [{"solver": "exact"}, {"frequency_exponent": 1, "shards": 2}, {"batch_size": 20, "max_steps": 11}]
)
@pytest.mark.parametrize("message_entries", [7, 100, 10_000])
def test_workers_get_the_single_workers_factors_bit_for_bit(settings, message_entries, monkeypatch):
    monkeypatch.setattr(entries, "_MESSAGE_ENTRIES", message_entries)

    def fit(group):
        model = WALS(rank=8, max_sweeps=4, column_weights=np.linspace(1, 2, 41), **settings)
        return model.fit(own_rows(group), group=group)

    alone, workers = fit(SINGLE_WORKER), in_group(3, fit)
    for model in workers:
        assert_array_equal(model.row_factors_, alone.row_factors_)
        assert_array_equal(model.column_factors_, alone.column_factors_)
        assert_allclose(model.history_, alone.history_, rtol=1e-12)
        assert [len(side.packed.entries) for side in model._sides] == pytest.approx([MATRIX.nnz / 3] * 2, rel=0.2)


def test_a_worker_refuses_the_rows_of_another():
    with pytest.raises(InputError, match="rows 0 to 44 only"):
        in_group(2, lambda group: WALS().start(MATRIX, group=group))


def sharded_log(group):
    """Every worker reads a part of each pair's value, so that the pairs have to be merged between them."""

    def part(pairs):
        share = [[1], [0.25, 0.75], [0, 0.5, 0.5]][group.size - 1][group.rank]
        count = len(pairs) if share else 0
        fields = pairs.rows[:count], pairs.columns[:count], pairs.totals[:count] * share
        return Lines(pairs.shape, *fields).sharded(group).pairs()

    validation = part(LOG.validation)
    parts = {"train": part(LOG.train), "validation": validation, "withheld": part(LOG.withheld), "latest": validation}
    return dataclasses.replace(LOG, **parts)


def train(group, **options):
    return training.train_recommender(RecommenderConfig(row="user", column="item"), sharded_log(group), **options)


def assert_same(found, expected):
    assert (found.settings, found.trials) == (expected.settings, pytest.approx(expected.trials))
    assert (found.typical_total, found.ridge) == (expected.typical_total, expected.ridge)
    assert (found.rows.ids, found.rows.notes) == (expected.rows.ids, expected.rows.notes)
    assert_array_equal(found.rows.vectors, expected.rows.vectors)
    assert_array_equal(found.seen.toarray(), expected.seen.toarray())
    assert_allclose(found.popularity, expected.popularity)


def test_workers_search_and_fit_as_one_does():
    alone = train(SINGLE_WORKER)
    for found in in_group(3, train):
        assert_same(found, alone)
    held = in_group(2, lambda group: len(sharded_log(group).train))
    assert held == pytest.approx([len(LOG.train) / 2] * 2, rel=0.05)


def test_workers_give_the_chief_the_second_stage_of_one():
    lines, config = weekly_lines(users=40, weeks=6), RecommenderConfig(row="user", column="item", exclude_seen=False)
    log = split_by_time(lines)
    model = training.train_recommender(config, log)

    def reranker(group):
        own = lines.take(np.arange(group.rank, len(lines), group.size)).sharded(group)
        return train_second_stage(model, log, own, 14, RankerChoice("blend")).reranker

    alone, (chief, *others) = reranker(SINGLE_WORKER), in_group(3, reranker)
    assert others == [None, None]
    for name in ("pairs", "users", "items"):
        assert_allclose(getattr(chief.profiles, name), getattr(alone.profiles, name), rtol=1e-6)
    assert_allclose(chief.neighbours.toarray(), alone.neighbours.toarray(), rtol=1e-6)


def test_a_group_resumes_from_the_chiefs_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)

    def die(result):
        if result.completed_sweeps == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        in_group(2, lambda group: train(group, checkpoints=tmp_path, on_sweep=die if group.is_chief else len))
    sweeps, trials = [], []
    resumed = in_group(2, lambda g: train(g, checkpoints=tmp_path, on_sweep=sweeps.append, on_trial=trials.append))
    assert ({result.completed_sweeps for result in sweeps}, trials) == ({6, 7, 8}, [])
    assert_same(resumed[1], train(SINGLE_WORKER))
    with pytest.raises(InputError, match="different checkpoints"):
        in_group(2, lambda group: train(group, checkpoints=tmp_path / ("" if group.is_chief else "elsewhere")))


@pytest.mark.parametrize("count", [1, 2, 7, 500])
def test_the_typical_total_is_the_median_over_all_workers(count):
    totals = np.random.default_rng(count).normal(size=count).astype(np.float32)
    lines = Lines((count, 1), np.arange(count), np.zeros(count, int), totals)
    nothing = lines.take(slice(0))
    found = in_group(3, lambda group: (lines if group.is_chief else nothing).sharded(group).pairs().typical_total)
    assert found == [np.median(np.abs(totals))] * 3
