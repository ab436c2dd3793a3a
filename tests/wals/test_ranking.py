import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.metrics import average_precision_score, ndcg_score

from refit_models.recommender import top_k
from refit_models.recommender.top_k import NO_ITEM, find_hits, most_popular, top_columns, user_metrics

RANDOM = np.random.default_rng(0)
SCORES, SEEN, BANNED = RANDOM.normal(size=(30, 25)), RANDOM.random((30, 25)) < 0.3, np.arange(25) == 3
RELEVANT = (RANDOM.random((30, 25)) < np.linspace(0, 0.8, 30)[:, None]) | (np.arange(25) == 24)


def best(top, seen=SEEN, banned=BANNED):
    return top_columns(lambda part: SCORES[part].copy(), scipy.sparse.csr_matrix(seen), banned, top)


@pytest.mark.parametrize("top", [1, 10, 40])
def test_top_columns_match_a_full_sort(top, monkeypatch):
    monkeypatch.setattr(top_k, "_MAX_SCORES_AT_ONCE", 100)
    for listed, scores, seen in zip(best(top), SCORES, SEEN, strict=True):
        allowed = [item for item in np.argsort(-scores) if not seen[item] and not BANNED[item]]
        assert listed.tolist() == (allowed + [NO_ITEM] * top)[:top]


def test_a_long_row_is_narrowed_without_losing_its_best():
    scores = np.random.default_rng(0).normal(size=(200, 1009))
    listed = top_columns(scores.__getitem__, scipy.sparse.csr_matrix(scores.shape), np.zeros(1009, bool), 5)
    assert listed.tolist() == np.argsort(-scores)[:, :5].tolist()


def test_metrics_match_scikit_learn():
    hits = find_hits(best(25, SEEN & False, BANNED & False), scipy.sparse.csr_matrix(RELEVANT))
    at_10, whole = (user_metrics(hits[:, :k], RELEVANT.sum(axis=1)) for k in (10, 25))
    assert at_10["ndcg"].mean() == pytest.approx(ndcg_score(RELEVANT, SCORES, k=10))
    assert_allclose(whole["map"], list(map(average_precision_score, RELEVANT, SCORES)))


def test_recall_counts_every_relevant_item_and_map_only_the_reachable_ones():
    metrics = user_metrics(np.array([[True, False, True]]), np.array([5]))
    assert (metrics["recall"][0], metrics["map"][0]) == pytest.approx((2 / 5, (1 + 2 / 3) / 3))


def test_an_empty_place_is_no_hit():
    assert not find_hits(np.full((30, 2), NO_ITEM), scipy.sparse.csr_matrix(RELEVANT)).any()


@pytest.mark.parametrize("top", [1, 10, 70])
def test_the_most_popular_match_a_full_sort_with_ties_by_number(top):
    random = np.random.default_rng(top)
    popularity, banned = random.integers(9, size=60).astype(float), random.random(60) < 0.2
    seen = random.random((25, 60)) < popularity / 20
    order = sorted(range(60), key=lambda item: -popularity[item])
    expected = [([item for item in order if not (own[item] or banned[item])] + [NO_ITEM] * top)[:top] for own in seen]
    assert most_popular(popularity, scipy.sparse.csr_matrix(seen), banned, top).tolist() == expected
