"""The two shortcuts to a catalogue's best items."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from refit_models.recommender import index as index_module
from refit_models.recommender.config import RecommenderConfig
from refit_models.recommender.index import build_index
from refit_models.recommender.serving_graph import RecommenderModule
from refit_models.recommender.tensor_ops import top_items
from refit_models.recommender.training import train_recommender
from refit_models.wals.factors import Factors
from tests.wals.logs import PLAIN_IDS, taste_log

ITEMS = 30_000


@pytest.mark.parametrize("top", [0, 3, 10, 640])
def test_the_blocks_give_what_a_plain_top_k_gives_ties_included(top):
    scores = np.random.default_rng(0).integers(200, size=(7, 640)).astype(np.float32)
    for found, expected in zip(top_items(tf.constant(scores), top), tf.math.top_k(scores, top), strict=True):
        assert_array_equal(found, expected)


@pytest.fixture
def with_items(monkeypatch):
    """A recommender whose 200 users and whose items have these vectors. User u has seen item u."""
    monkeypatch.setattr(index_module, "FEWEST_ITEMS", ITEMS)
    settings = {"regularization": 1, "unobserved_weight": 0.1, "value_exponent": 0, "frequency_exponent": 0}
    model = train_recommender(RecommenderConfig(row="user", column="item", max_sweeps=2, **settings), taste_log())

    def recommender(users, items):
        return dataclasses.replace(
            model,
            rows=dataclasses.replace(model.rows, vectors=np.float32(users)),
            columns=Factors("item", [str(item) for item in range(ITEMS)], np.float32(items)),
            seen=scipy.sparse.eye(200, ITEMS, dtype=bool, format="csr"),
            **dict.fromkeys(("popularity", "buyers", "pair_weights"), np.ones(ITEMS, np.float32)),
        )

    return recommender


def test_the_index_serves_the_recall_that_it_states_and_is_exact_for_a_short_allow_list(with_items):
    random = np.random.default_rng(0)
    tastes = random.normal(size=(20, 16))
    items = (tastes[np.arange(ITEMS) % 20] + 0.3 * random.normal(size=(ITEMS, 16))) * random.uniform(0.5, 1, (ITEMS, 1))
    model = with_items(tastes[np.arange(200) % 20] + 0.3 * random.normal(size=(200, 16)), items)
    index = build_index(model)
    assert len(index.probed(model.rows.vectors[0])) < ITEMS / 10

    exact, indexed = (RecommenderModule(model, PLAIN_IDS, each) for each in (None, index))
    users, top = tf.constant(model.rows.ids), tf.constant(10)
    lists = [module.recommend(users, top)["column"].numpy() for module in (exact, indexed)]
    assert 0.9 < index.recall == pytest.approx(np.mean(list(map(np.isin, *lists))))
    allowed = tf.constant(model.columns.ids[:50])
    assert_allclose(*(module.recommend_among(users, allowed, allowed[:0], top)["score"] for module in (exact, indexed)))


def test_there_is_no_index_where_it_would_miss_many(with_items):
    random = np.random.default_rng(0)
    items = random.normal(size=(ITEMS, 16))
    assert (
        build_index(with_items(random.normal(size=(200, 16)), items / np.linalg.norm(items, axis=1)[:, None])) is None
    )
