import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from refit_components.data.spec import Column
from refit_components.kinds.wals.export import serving_module
from refit_models.core.errors import InputError
from refit_models.recommender.config import RecommenderConfig
from refit_models.recommender.training import train_recommender
from refit_models.wals import load_factors
from refit_models.wals.factors import save_factors
from tests.wals.logs import taste_log
from tests.wals.signatures import saved_signatures

ODD_IDS = ["007", "7", "9007199254740993", "17850.0", "é\nx"]
CONFIG = RecommenderConfig(row="Customer ID", column="item", never_recommend=("i9",), frequency_exponent=1)
LOG = taste_log()
LOG = dataclasses.replace(LOG, row_ids=ODD_IDS + LOG.row_ids[5:], column_ids=ODD_IDS + LOG.column_ids[5:])


@pytest.fixture(scope="module")
def model():
    return train_recommender(CONFIG.model_copy(update={"value_exponent": 1}), LOG)


@pytest.fixture(scope="module")
def call(model, tmp_path_factory):
    user, item = (
        Column(name="Customer ID", type="category", replace={"Bond": "007"}),
        Column(name="item", type="category"),
    )
    return saved_signatures(*serving_module(model, user, item), tmp_path_factory.mktemp("saved_model"))


def assert_lists(answer, scores, left_out, top):
    for columns, listed, count, row, out in zip(
        answer["column"], answer["score"], answer["count"], scores, left_out, strict=True
    ):
        best = [item for item in np.argsort(-row, kind="stable") if not out[item] and item != 9][:top]
        assert [name.decode() for name in columns[:count]] == [LOG.column_ids[item] for item in best]
        assert_allclose(listed[:count], row[best], atol=1e-4)
        assert not any(columns[count:])


@pytest.mark.parametrize("top", [5, 1000])
def test_recommend_leaves_out_seen_items_and_gives_strangers_popular_ones(model, call, top):
    answer = call("recommend", Customer_ID=[*ODD_IDS, "stranger"], top=top)
    scores = [*model.rows.vectors[:5] @ model.columns.vectors.T, model.popularity]
    seen = (LOG.train.seen + LOG.validation.seen + LOG.withheld.seen)[:5].toarray()
    assert_lists(answer, scores, [*seen, np.zeros(80)], top)
    assert answer["known"].tolist() == [True] * 5 + [False]


def test_serving_default_reads_examples_as_training_read_them(call):
    examples = [tf.train.Example(), tf.train.Example()]
    examples[0].features.feature["Customer ID"].bytes_list.value.append(b" Bond")
    answer = call("serving_default", examples=[example.SerializeToString() for example in examples])
    assert_array_equal(answer["column"], call("recommend", Customer_ID=["007", "stranger"], top=10)["column"])


def test_similar_goes_by_cosine(model, call):
    unit = model.columns.vectors / np.linalg.norm(model.columns.vectors, axis=1, keepdims=True)
    answer = call("similar", item=["007", "7", "new"], top=5)
    assert_lists(answer, [*unit[:2] @ unit.T, model.popularity], [*np.eye(80)[:2], np.zeros(80)], 5)


def test_score(model, call):
    answer = call("score", Customer_ID=["7", "stranger", "7"], item=["007", "007", "new"])
    assert_allclose(
        answer["score"], [model.rows.vectors[1] @ model.columns.vectors[0], model.popularity[0], 0], atol=1e-6
    )
    assert answer["known"].tolist() == [True, False, False]


def projected_scores(model, items, totals, weights):
    """A new user's scores, by a dense solve."""
    extra = weights * np.log2(1 + abs(totals) / model.typical_total)
    v, settings = model.columns.vectors.astype(np.float64), model.settings
    matrix = settings.unobserved_weight * v.T @ v + (v[items].T * extra) @ v[items]
    matrix += model.ridge(np.array(len(items))) * np.eye(settings.rank)
    return v @ np.linalg.solve(matrix, ((settings.unobserved_weight + extra) * weights * (totals > 0)) @ v[items])


def test_a_history_is_projected_without_its_repeats_padding_and_unknown_items(model, call):
    answer = call("recommend_from_history", item=[["i8", "007", "i8", "new", ""], ["new", "", "", "", ""]], top=5)
    scores = projected_scores(model, [0, 8], np.full(2, model.typical_total), np.ones(2))
    assert_lists(answer, [scores, model.popularity], [np.isin(range(80), [0, 8]), np.zeros(80)], 5)
    assert answer["known"].tolist() == [True, False]


def test_a_log_replaces_what_is_seen_and_projects_only_strangers(model, call):
    totals, weights = np.array([9, -2, 1.0]), np.array([0.5, 1, 1])
    log = {"log_column": ["i5", "i6", "i7", "i8"], "log_total": [1, *totals], "log_weight": [1, *weights]}
    options = {"exclude_log": True, "exclude_seen": False, "never_recommend": ["i10"], "top": 80}
    answer = call("recommend_from_log", row=["007", "stranger"], log_offsets=[0, 1, 4], **log, **options)
    scores = [model.columns.vectors @ model.rows.vectors[0], projected_scores(model, [6, 7, 8], totals, weights)]
    assert_lists(answer, scores, [np.isin(range(80), [5, 10]), np.isin(range(80), [6, 7, 8, 10])], 80)


def test_factors_load_with_their_ids(model, tmp_path):
    save_factors(directory := tmp_path / "model", model.rows, model.columns, shards=2)
    rows, columns = load_factors(directory)
    assert (rows.name, rows.ids, columns.name, columns.ids) == ("Customer ID", LOG.row_ids, "item", LOG.column_ids)
    assert_array_equal(columns.lookup(["7", "new"]), [model.columns.vectors[1], np.zeros(16)])
    with pytest.raises(InputError, match="no factors"):
        load_factors(tmp_path)
