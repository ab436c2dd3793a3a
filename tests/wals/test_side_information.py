"""Item features, weights for users and items, ratings, and items that come after training."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from refit_models.recommender import search
from refit_models.recommender.config import RecommenderConfig
from refit_models.recommender.factorization import project_items
from refit_models.recommender.interactions import InteractionLog, Interactions, SideInformation
from refit_models.recommender.serving_graph import RatingsModule, RecommenderModule
from refit_models.recommender.training import train_recommender
from refit_models.wals import WALS
from refit_models.wals.sweep import mapped_factors
from tests.wals.logs import GROUPS, PLAIN_IDS, taste_log

LOG, CONFIG = taste_log(), RecommenderConfig(row="user", column="item")
FIXED = {"regularization": 3, "unobserved_weight": 0.2, "value_exponent": 1, "frequency_exponent": 1}
TASTE_FEATURES = scipy.sparse.csr_matrix(np.eye(GROUPS, dtype=np.float32)[np.arange(80) % GROUPS])
MATRIX = scipy.sparse.random(50, 80, density=0.1, format="csr", dtype=np.float32, random_state=0)


def test_the_feature_map_is_a_weighted_ridge_regression():
    random = np.random.default_rng(0)
    x, v = random.random((40, 5), np.float32), random.standard_normal((40, 3), np.float32)
    ridges = np.where(np.arange(40) < 30, random.random(40), 0)
    weighted = x.T * ridges / ridges[:30].mean()
    expected = x @ np.linalg.solve(weighted @ x + 10 * np.eye(5), weighted @ v)
    assert_allclose(mapped_factors(scipy.sparse.csr_matrix(x), v, ridges), expected, atol=1e-5)


@pytest.mark.parametrize("solver", [{"solver": "exact"}, {"cg_steps": 30}])
def test_columns_shrink_towards_their_features_map(solver):
    model = WALS(rank=4, regularization=0.5, max_sweeps=3, **solver).fit(MATRIX, column_features=TASTE_FEATURES)
    has_entries = MATRIX.getnnz(axis=0) > 0
    priors = mapped_factors(TASTE_FEATURES, model.column_factors_, 1.0 * has_entries)
    model.update(np.arange(80))
    u, v, a = model.row_factors_, model.column_factors_, MATRIX.toarray()
    weights = 0.1 + (a != 0)
    for j in np.flatnonzero(has_entries):
        weighted = u.T * weights[:, j]
        assert_allclose(
            v[j], np.linalg.solve(weighted @ u + 0.5 * np.eye(4), weighted @ a[:, j] + 0.5 * priors[j]), atol=1e-4
        )
    loss = np.sum(weights * (a - u @ v.T) ** 2) + 0.5 * (np.sum(u**2) + np.sum((v - priors)[has_entries] ** 2))
    assert model.history_[-1].loss == pytest.approx(loss, rel=1e-4)


def test_a_checkpoint_keeps_the_priors(tmp_path):
    def started(**limits):
        return WALS(rank=4, max_sweeps=6, batch_size=40, **limits).fit(MATRIX, column_features=TASTE_FEATURES)

    started(max_steps=7).save(tmp_path)
    resumed = started().restore(tmp_path)
    list(resumed.sweeps())
    assert_array_equal(resumed.column_factors_, started().column_factors_)


def test_an_item_without_interactions_is_recommended_and_has_neighbours():
    parts = (pairs.take(pairs.columns >= GROUPS) for pairs in (LOG.train, LOG.validation))
    log = InteractionLog(LOG.row_ids, LOG.column_ids, *parts, side=SideInformation(item_features=TASTE_FEATURES))
    module, new = RecommenderModule(train_recommender(CONFIG, log), PLAIN_IDS), tf.constant(LOG.column_ids[:GROUPS])
    first = module.recommend_among(tf.constant(LOG.row_ids), new, new[:0], tf.constant(1))["column"].numpy()[:, 0]
    assert np.mean(first == new.numpy()[np.arange(200) % GROUPS]) > 0.97
    similar = module.similar(new, tf.constant(5))["column"].numpy().astype(str)
    assert np.all(np.char.lstrip(similar, "i").astype(int) % GROUPS == np.arange(GROUPS)[:, None])


def test_an_item_of_one_buyer_comes_last_among_a_best_seller_s_neighbours():
    model = train_recommender(CONFIG.model_copy(update=FIXED), LOG)
    vectors, buyers = model.columns.vectors.copy(), model.buyers.copy()
    vectors[1], buyers[1] = vectors[0] / 9, 1
    rare = dataclasses.replace(model, columns=dataclasses.replace(model.columns, vectors=vectors), buyers=buyers)
    lists = RecommenderModule(rare, PLAIN_IDS).similar(tf.constant(["i0", "i1"]), tf.constant(79))["column"].numpy()
    assert (lists[0, -1], lists[1, 0]) == (b"i1", b"i0")


@pytest.fixture(scope="module")
def weighted():
    side = SideInformation(row_weights=2.0, column_weights=np.where(np.arange(80) == 7, 2.0, 1 + np.arange(80) % 3))
    config = CONFIG.model_copy(update=FIXED | {"solver": "exact", "max_sweeps": 80})
    return train_recommender(config, dataclasses.replace(LOG, withheld=None, side=side))


def test_a_user_projected_from_the_log_gets_the_trained_list_under_weights(weighted):
    pairs, module = Interactions.combine([LOG.train, LOG.validation]), RecommenderModule(weighted, PLAIN_IDS)
    own, top = pairs.take(pairs.rows == 3), tf.constant(5)
    log = tf.constant([0, len(own)], tf.int64), tf.gather(LOG.column_ids, own.columns), own.totals, own.weights
    projected = module.from_log(tf.constant(["new"]), *log, True, False, tf.constant([], tf.string), top)
    assert_allclose(projected["score"], module.recommend(tf.constant(["u3"]), top)["score"], atol=5e-3)


def test_an_item_projected_from_its_users_gets_its_trained_factors(weighted):
    pairs = Interactions.combine([LOG.train, LOG.validation])
    own = pairs.take(pairs.columns == 7)
    again = Interactions.merge((200, 2), own.rows, own.columns * 0, own.totals)
    vectors, _ = project_items(weighted.rows, weighted.columns, again, None)
    assert_allclose(vectors, [weighted.columns.vectors[7], np.zeros(16)], atol=5e-3)


def test_a_large_log_is_searched_on_a_sample_and_its_lambda_scaled_up(monkeypatch):
    monkeypatch.setattr(search, "MAX_SEARCH_PAIRS", len(LOG.train) // 2)
    model = train_recommender(CONFIG, LOG)
    best = max(model.trials, key=model.trials.get)
    assert model.settings._replace(regularization=best.regularization) == best
    assert 1.1 < model.settings.regularization / best.regularization < 1.5
    assert model.rows.vectors.any(axis=1).all()


def test_ratings_are_predicted_nearly_to_their_noise():
    random = np.random.default_rng(0)
    truth = (
        random.normal(size=(120, 2)) @ random.normal(size=(2, 60))
        + random.normal(size=(120, 1))
        + random.normal(size=60)
    )
    buckets, noisy = random.integers(20, size=truth.shape), np.float32(truth + 0.3 * random.normal(size=truth.shape))
    parts = (
        Interactions.merge(truth.shape, *mask.nonzero(), noisy[mask], are_ratings=True)
        for mask in (buckets < 9, buckets == 9)
    )
    users, items = ([str(number) for number in range(size)] for size in truth.shape)
    config = RecommenderConfig(row="user", column="item", value="stars", explicit=True)
    model = train_recommender(config, InteractionLog(users, items, *parts))
    module, (rows, columns) = RatingsModule(model, PLAIN_IDS, model.biases), (buckets > 9).nonzero()
    scores = module.score(tf.gather(users, rows), tf.gather(items, columns))["score"].numpy()
    assert np.sqrt(np.mean((scores - noisy[rows, columns]) ** 2)) < 0.42
    assert_allclose(module.score(tf.constant(["new"]), tf.constant(["new"]))["score"], [model.biases.mean], rtol=1e-6)

    own, top = np.flatnonzero(buckets[0] <= 9), tf.constant(5)
    log = tf.constant([0, len(own)], tf.int64), tf.gather(items, own), noisy[0, own], np.ones(len(own), np.float32)
    projected = module.from_log(tf.constant(["new"]), *log, True, False, tf.constant([], tf.string), top)
    assert_allclose(projected["score"], module.recommend(tf.constant(["0"]), top)["score"], atol=0.05)


def test_a_pair_that_is_rated_twice_has_the_mean():
    pairs = Interactions.merge((1, 1), np.zeros(2), np.zeros(2), np.array([2.0, 5.0]), are_ratings=True)
    assert pairs.totals.tolist() == Interactions.combine([pairs, pairs]).totals.tolist() == [3.5]
