"""The retrievers, the folds and the baselines against their definitions, and the two stages as they are served."""

import dataclasses
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from refit_components.data.spec import Column
from refit_components.kinds.wals.export import serving_module
from refit_models.recommender import ranker, serving_graph
from refit_models.recommender.baselines import Baseline, best_baseline, line_counts
from refit_models.recommender.candidates import Fold, split_into_folds
from refit_models.recommender.config import RecommenderConfig
from refit_models.recommender.factorization import nearest_own_items
from refit_models.recommender.interactions import Lines, horizon_days
from refit_models.recommender.model import RankerChoice
from refit_models.recommender.ranker import train_second_stage
from refit_models.recommender.retrievers import (
    Blend,
    PairProfile,
    Profiles,
    UserProfile,
    item_followers,
    search_blend,
    top_cosines,
)
from refit_models.recommender.top_k import NO_ITEM, find_hits, user_metrics
from refit_models.recommender.training import train_recommender
from refit_models.slots import SlotRows
from tests.wals.logs import split_by_time, taste_lines, taste_log, weekly_lines
from tests.wals.signatures import saved_signatures

ALL = weekly_lines(weeks=18)
PAST, FUTURE = (ALL.take(mask) for mask in (ALL.days < 19_000 + 7 * 16, ALL.days >= 19_000 + 7 * 16))
CONFIG = RecommenderConfig(row="user", column="item", exclude_seen=False, never_recommend=("i3",), threads=1)
USERS = [f"u{user}" for user in range(ALL.shape[0])]


def lines_of(*lines, shape=(2, 3)):
    """From (user, item, value, day)."""
    rows, columns, values, days = np.array(lines, float).T
    return Lines(shape, rows.astype(np.int32), columns.astype(np.int32), values.astype(np.float32), days=days)


@pytest.fixture(scope="module")
def grocer(tmp_path_factory):
    log = split_by_time(PAST)
    recommender = train_recommender(CONFIG, log)
    chosen = train_second_stage(recommender, log, PAST, 14)
    trees = train_second_stage(recommender, log, PAST, 14, chosen.choice._replace(ranker="trees"))
    columns = (Column(name=name, type="category") for name in ("user", "item"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(serving_graph, "lists_at_once", lambda _: 16)
        call = saved_signatures(
            *serving_module(recommender, *columns, trees.reranker), tmp_path_factory.mktemp("trees")
        )
    return SimpleNamespace(log=log, recommender=recommender, chosen=chosen, trees=trees, call=call)


def ndcg(ranked):
    relevant = FUTURE.take(FUTURE.columns != 3).pairs().liked
    return user_metrics(find_hits(ranked, relevant), np.diff(relevant.indptr))["ndcg"].mean()


def numbers(ids):
    return np.char.lstrip(ids.astype(str), "i").astype(int)


def test_profiles_count_visits_and_not_lines_or_returned_items():
    lines = lines_of(
        (0, 0, 2, 0), (0, 0, 1, 0.5), (0, 1, 1, 0), (0, 0, 3, 20), (0, 2, 1, 20), (0, 2, -1, 20), (1, 1, 1, 10)
    )
    profiles = Profiles.of(lines, period_days=10)
    assert (profiles.places.toarray() > 0).tolist() == [[True, True, False], [False, True, False]]
    old = 2 ** (-2 / 3)
    assert_allclose(profiles.pairs[0], PairProfile(2, 0, 2, 1.25, 1 + old, 1 + old / 2**0.5, 6), rtol=1e-6)
    assert_allclose(profiles.users[0], UserProfile(2, 0, 2, 1.25, 1 + old, 1 / 3), rtol=1e-6)
    trending = np.array([1 + 2**-8, 2**-8 + 2**-4, 0])
    assert_allclose(profiles.trending, trending / trending.mean(), rtol=1e-6)
    first_tries = np.array([2**-8, 2**-8 + 2**-4, 0])
    assert_allclose(Profiles.of(lines, 10, exclude_seen=True).trending, first_tries / first_tries.mean(), rtol=1e-6)


def test_the_neighbours_are_those_of_a_dense_product():
    baskets = scipy.sparse.random(60, 25, density=0.1, format="csr", dtype=np.float32, random_state=0)
    products = (baskets.T @ baskets).toarray()
    cosines = products / (np.sqrt(np.outer(products.diagonal(), products.diagonal())) + 1) * (1 - np.eye(25))
    expected = np.where(cosines >= np.sort(cosines)[:, -8:-7], cosines, 0)
    assert_allclose(top_cosines(baskets, 8, 2).toarray(), expected, rtol=1e-5)


def test_the_followers_are_those_of_a_loop_over_pairs_of_steps():
    random = np.random.default_rng(0)
    lines = lines_of(*random.integers([0, 0, 1, 0], [6, 9, 2, 14], (120, 4)), shape=(6, 9))
    lines = lines.take(np.unique(lines.pair_keys() * 14 + lines.days, return_index=True)[1])
    steps, expected, counts = lines.steps_back(), np.zeros((9, 9)), np.zeros(9)
    sizes = [
        np.sum((lines.rows == user) & (lines.days == day)) for user, day in zip(lines.rows, lines.days, strict=True)
    ]
    weights = 2 ** ((lines.days - 13) / 24) / np.sqrt(sizes)
    for one, other in itertools.product(range(len(lines)), repeat=2):
        ahead = steps[one] - steps[other]
        assert lines.rows[one] != lines.rows[other] or np.sign(ahead) == np.sign(lines.days[other] - lines.days[one])
        if lines.rows[one] == lines.rows[other] and 0 < abs(ahead) <= 8:
            share = 0.75 ** (abs(ahead) - 1) * (1 if ahead > 0 else 0.3)
            expected[lines.columns[one], lines.columns[other]] += weights[one] * weights[other] * share
    np.add.at(counts, lines.columns, weights**2)
    expected = expected / (np.sqrt(counts)[:, None] + 1) * (1 - np.eye(9))
    assert_allclose(item_followers(lines, 2, 1).toarray(), expected, rtol=1e-4)


def test_only_a_stranger_s_visit_of_several_steps_is_cut_into_its_start_and_its_rest():
    days = {0: [1, 2, 3], 1: [3, 1, 1, 2], 2: [5, 5], 3: [2, 1]}
    lines = lines_of(*[(user, 0, 1, day) for user, own in days.items() for day in own], shape=(4, 1))
    starts, rest = lines.split_sessions(np.array([True, False, False, False]))
    assert list(zip(starts.rows, starts.days, strict=True)) == [(1, 1), (1, 1), (1, 2), (3, 1)]
    assert len(rest) == len(lines) - 4


def test_folds_in_time_never_look_ahead():
    found = list(split_into_folds(PAST, 14, True, seed=0))
    assert [future.day_range()[1] - 19_000 for _, future in found] == [105, 91, 77, 63, 49, 35]
    for past, future in found:
        assert horizon_days(past, future) == 14
        assert len(past) + len(future) == np.sum(PAST.days <= future.day_range()[1])
    assert horizon_days(PAST, PAST) is None


@pytest.mark.parametrize("repeats", [False, True])
def test_random_folds_hold_repeats_only_if_those_are_wanted(repeats):
    (past, future), older, *_ = split_into_folds(PAST, None, repeats, seed=0)
    assert len(past) + len(future) == len(PAST)
    assert sum(map(len, older)) == len(past)
    assert np.isin(future.pair_keys(), past.pair_keys()).any() == repeats


def test_the_blend_search_finds_a_peak_and_never_ends_below_one_retriever():
    peak = Blend(wals=0.35, neighbours=0.001, history=1.0, trending=0.2, sequence=0)
    assert search_blend(lambda blend: -np.sum(np.subtract(blend, peak) ** 2), Blend._fields) == peak
    assert search_blend(lambda blend: float(blend == Blend.only("trending")), Blend._fields) == Blend.only("trending")


def test_most_bought_lists_are_filled_with_the_popular_items():
    counts = scipy.sparse.csr_matrix(np.array([[1, 0, 3, 1, 5], [0, 0, 0, 0, 0.0]]))
    popularity, banned = np.array([0.1, 0.2, 0, 0.3, 0.9]), np.arange(5) == 4
    listed = Baseline(most_bought=True).lists(popularity, counts, (counts > 0) * False, banned, 5)
    assert listed.tolist() == [[2, 3, 0, 1, NO_ITEM], [3, 1, 0, 2, NO_ITEM]]


def test_the_baseline_is_whichever_simple_list_validates_best():
    nothing = np.zeros(ALL.shape[1], bool)
    assert best_baseline(PAST, FUTURE, False, nothing, 10).most_bought
    assert not best_baseline(PAST, FUTURE, True, nothing, 10).most_bought
    # Item 0 sold best, but long ago. Item 1 sells now, to others than those who have it.
    train = lines_of(*[(user, 0, 1, 0) for user in range(9)], (9, 1, 1, 99), shape=(20, 3))
    recent = best_baseline(train, lines_of((15, 1, 1, 100), shape=(20, 3)), True, nothing[:3], 1)
    assert recent.popularity(train.pairs(dated=True)).argmax() == 1


def test_recency_is_searched(grocer):
    assert len({trial.half_life_days for trial in grocer.recommender.trials}) > 1


def test_the_choice_loses_to_none_of_its_parts(grocer):
    scores, choice = grocer.chosen.ndcg, grocer.chosen.choice
    assert list(scores) == ["wals", "neighbours", "history", "trending", "followers", "blend", "trees"]
    assert all(scores[choice.ranker] >= score for name, score in scores.items() if name != "trees")
    assert RankerChoice.from_json(choice.to_json()) == choice
    assert not grocer.trees.ndcg


def test_two_stages_beat_wals_and_the_most_bought_on_the_weeks_to_come(grocer):
    served = ndcg(numbers(grocer.call("recommend", user=USERS, top=10)["column"]))
    model, banned = grocer.recommender, np.arange(ALL.shape[1]) == 3
    products = model.rows.lookup(USERS) @ model.columns.lookup(grocer.log.column_ids).T
    own = Baseline(most_bought=True).lists(
        PAST.pairs().popularity(), line_counts(PAST), PAST.pairs().seen * False, banned, 10
    )
    assert served > max(ndcg(np.argsort(np.where(banned, 9, -products))[:, :10]), ndcg(own)) + 0.02


def test_the_served_scores_are_the_trees_on_the_features_of_training(grocer):
    model, reranker = grocer.recommender, grocer.trees.reranker
    nothing, banned = model.seen * False, np.array(model.columns.ids) == "i3"
    factors = model.rows.vectors, model.columns.vectors
    retrievers = reranker.profiles, reranker.neighbours, reranker.followers
    candidates = Fold(*retrievers, *factors, nothing, model.seen, banned, PAST.take([])).candidates(reranker.blend)
    ensemble = reranker.trees.ensemble
    log_odds = ensemble.predict_raw(SlotRows(ensemble.layout, candidates.features.reshape(candidates.hits.size, -1)))
    expected = -np.sort(-tf.sigmoid(log_odds).numpy().reshape(candidates.hits.shape))[:, :10]
    assert np.isclose(grocer.call("recommend", user=USERS, top=10)["score"], expected, atol=1e-5).mean() > 0.99


def test_a_pair_scores_as_in_its_list_whatever_else_is_asked(grocer):
    users = [*USERS[:40], "stranger"]
    lists = grocer.call("recommend", user=users, top=4)
    order = np.random.default_rng(0).permutation(len(users) * 4)
    pairs = {"user": [*np.repeat(users, 4)[order], "u0"], "item": [*lists["column"].ravel()[order], b"new"]}
    assert_allclose(grocer.call("score", **pairs)["score"], [*lists["score"].ravel()[order], 0], atol=1e-5)
    assert lists["known"].tolist() == [True] * 40 + [False]
    assert not len(grocer.call("score", user=[], item=[])["score"])
    assert grocer.call("recommend", user=[], top=3)["column"].shape == (0, 3)


def test_a_long_list_holds_every_allowed_item_once(grocer):
    answer = grocer.call("recommend", user=["u1"], top=1000)
    listed = answer["column"][0, : answer["count"][0]].astype(str)
    assert sorted(listed) == sorted(set(grocer.recommender.columns.ids) - {"i3"})
    assert np.all(np.diff(answer["score"][0, : len(listed)]) <= 0)


def test_one_call_can_allow_and_ban(grocer):
    options = {"only_recommend": ["i1", "i2", "i3", "i4", "new"], "never_recommend": ["i4"], "top": 5}
    answer = grocer.call("recommend_among", user=["u1"], **options)
    assert sorted(answer["column"][0]) == [b"", b"", b"", b"i1", b"i2"]


def test_a_stranger_gets_this_month_s_offer_and_a_basket_gets_its_own_items(grocer):
    assert grocer.call("recommend", user=["stranger"], top=1)["column"][0, 0] == b"i195"
    answer = grocer.call("recommend_from_history", item=[["i5", "i9", ""], ["new", "", ""]], top=10)
    assert {b"i5", b"i9"} <= set(answer["column"][0])
    assert answer["known"].tolist() == [True, False]


def test_a_log_too_small_for_folds_keeps_wals():
    lines = PAST.take(PAST.rows < 10)
    log = split_by_time(lines)
    assert train_second_stage(train_recommender(CONFIG, log), log, lines, 14).reranker is None


def test_a_log_without_repeats_does_not_teach_the_ranker_to_bury_a_user_s_own_items():
    log, (rows, columns) = taste_log(), taste_lines()
    lines = Lines(log.train.shape, rows.astype(np.int32), columns.astype(np.int32))
    snapshot, _ = next(ranker._retrieve_for_folds(train_recommender(CONFIG, log), log, lines, None, 1, 1))
    assert snapshot.left_out.count_nonzero() > 8 * len(snapshot)


def test_a_long_log_is_sampled_for_the_folds_and_whole_in_the_profiles(grocer, monkeypatch):
    monkeypatch.setattr(ranker, "MAX_LINES", len(PAST) // 2)
    sampled = train_second_stage(grocer.recommender, grocer.log, PAST, 14, RankerChoice("blend")).reranker
    assert_array_equal(sampled.profiles.pairs, grocer.trees.reranker.profiles.pairs)
    assert 0 < sampled.neighbours.nnz < grocer.trees.reranker.neighbours.nnz


def test_a_line_without_a_time_counts_as_the_oldest():
    lines = lines_of((0, 0, 1, np.nan), (0, 1, 1, 5), (1, 1, 1, 9))
    assert lines.with_every_day().days.tolist() == [5, 5, 9]
    assert dataclasses.replace(lines, days=np.full(3, np.nan)).with_every_day().days is None


def test_an_item_is_explained_by_itself_or_by_the_nearest_of_the_user_s_own():
    factors = np.array([[1, 0], [0, 1], [0.2, 0.9], [-1, -1], [0, 9.0]])
    liked = scipy.sparse.csr_matrix([[1, 1, 0, 0, 1], [0, 0, 0, 0, 0]])
    reasons = nearest_own_items(factors, liked, np.array([0, 0, 0, 1]), np.array([1, 2, 3, 2]))
    assert reasons.tolist() == [1, 4, NO_ITEM, NO_ITEM]
