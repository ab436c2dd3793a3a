import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from refit_models.nn.layers import PooledDropout, normalize_in_training
from refit_models.transformer import TransformerConfig
from refit_models.transformer.batches import PackedBatch
from refit_models.transformer.beam_search import _top_k, beam_search
from refit_models.transformer.model import Transformer
from refit_models.transformer.training.loss import smoothed_loss
from refit_models.transformer.training.optimizers import LazyAdam
from refit_models.transformer.training.step import TransformerStep, faster_precision
from refit_models.transformer.vocabulary import END, PAD, UNKNOWN
from tests.transformer import toy
from tests.transformer.toy import one_row

SUBWORDS = 12
SOURCES = [[3, 4, 5, 6, 7, END], [8, END], [9, 9, 3, END], [11, 10, 4, END], [END]]


@pytest.fixture(scope="module")
def model():
    """Random weights, large enough that the context matters, and with END likely enough that lengths vary."""
    model = Transformer(TransformerConfig(**toy.SMALL | {"decoder_layers": 2, "tied_softmax": False}), SUBWORDS)
    model.assign({name: array * (3 if "coder" in name else 1) for name, array in model.arrays().items()})
    return model


@pytest.fixture(scope="module")
def uncached(model):
    """The next token's log probabilities, from a whole pass over the prefix."""
    forward = tf.function(lambda batch: tf.nn.log_softmax(model.call(batch)), autograph=False)

    @functools.cache
    def next_token(source, prefix):
        padded = [np.pad(field, [(0, 0), (0, 12 - field.size)]) for field in one_row((source, [*prefix, END]))]
        return forward(PackedBatch(*padded)).numpy()[len(prefix)]

    return lambda source, prefix: next_token(tuple(source), tuple(prefix))


def naive_search(uncached, source, beams, alpha, limit):
    alive, finished = [(0.0, [])], []
    while len(finished) < beams and len(alive[0][1]) < limit:
        grown = [
            (total + gain, [*prefix, token])
            for total, prefix in alive
            for token, gain in enumerate(uncached(source, prefix))
            if token not in (PAD, UNKNOWN)
        ]
        grown.sort(reverse=True)
        finished += [(total, ids) for total, ids in grown[:beams] if ids[-1] == END or len(ids) == limit]
        alive = [(total, ids) for total, ids in grown if ids[-1] != END][:beams]
    return max(finished, key=lambda found: found[0] / ((5 + len(found[1])) / 6) ** alpha)[1]


def searched(model, sources, beams, alpha):
    found = tf.function(beam_search, autograph=False)(model, tf.ragged.constant(sources).to_tensor(), beams, alpha)
    return [row[row != PAD].tolist() for row in found.numpy()]


@pytest.mark.parametrize(("beams", "alpha"), [(3, 0.0), (4, 2.0)])
def test_cached_search_of_a_batch_equals_uncached_search_of_each_sentence(model, uncached, beams, alpha):
    expected = [naive_search(uncached, ids, beams, alpha, len(ids) + model.config.extra_length) for ids in SOURCES]
    assert len(set(map(len, expected))) > 1
    assert searched(model, SOURCES * 7, beams, alpha) == expected * 7


def test_a_beam_of_one_is_greedy(model, uncached):
    def greedy(source):
        ids = []
        while END not in ids and len(ids) < len(source) + model.config.extra_length:
            ids.append(next(int(t) for t in np.argsort(-uncached(source, ids)) if t not in (PAD, UNKNOWN)))
        return ids

    assert searched(model, SOURCES, 1, 1.0) == list(map(greedy, SOURCES))


def test_sentences_in_one_row_do_not_see_each_other_or_their_future(model):
    first, second = (SOURCES[0], [4, 5, END]), (SOURCES[2], [6, 7, 8, 9, END])
    apart = np.concatenate([model(one_row(pair)) for pair in (first, second)])
    np.testing.assert_allclose(model(one_row(first, second)), apart, atol=1e-4)
    np.testing.assert_allclose(model(one_row((first[0], [4, 11, 3, END])))[:2], apart[:2], atol=1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.1)])
def test_the_loss_and_its_written_out_gradients_equal_the_plain_formulas(dtype, tolerance):
    rng = np.random.default_rng(0)
    states, table = (tf.Variable(rng.normal(size=shape), dtype=tf.float32) for shape in ([9, 4], [7, 4]))
    labels, weights = tf.constant(rng.integers(0, 7, 9)), rng.random(9).astype(np.float32)
    with tf.GradientTape(persistent=True) as tape:
        ours = weights * smoothed_loss(normalize_in_training(states * 1), table, labels, 0.1, dtype)
        logits = states / tf.sqrt(tf.reduce_mean(states**2, -1, keepdims=True)) @ tf.transpose(table)
        plain = weights * keras.losses.categorical_crossentropy(tf.one_hot(labels, 7), logits, True, 0.1)
    np.testing.assert_allclose(ours, plain, atol=tolerance)
    for weight in states, table:
        expected = tape.gradient(plain, weight)
        np.testing.assert_allclose(tf.convert_to_tensor(tape.gradient(ours, weight)), expected, atol=tolerance)


def test_dropout_keeps_the_mean_and_draws_a_new_mask_each_time():
    drop = PooledDropout(0.25, seed=0).for_step("float32", step=0)
    first, second = (drop(tf.ones([1001, 50])).numpy() for _ in range(2))
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3])
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.01)
    assert np.mean((first == 0) & (second == 0)) == pytest.approx(0.25**2, abs=0.01)


def test_lazy_adam_moves_only_the_named_rows_and_those_as_adam_does():
    tables = [keras.Variable(np.ones((3, 2), np.float32)) for _ in range(2)]
    optimizers = LazyAdam(0.1), keras.optimizers.Adam(0.1)
    for rows in [0, 1, 1], [1]:
        gradient = tf.IndexedSlices(tf.ones([len(rows), 2]), tf.constant(rows), tf.constant([3, 2]))
        optimizers[0].apply([gradient], tables[:1])
        optimizers[1].apply([tf.convert_to_tensor(gradient)], tables[1:])
    lazy, plain = (table.numpy()[:, 0] for table in tables)
    np.testing.assert_allclose(lazy, [0.9, plain[1], 1], atol=1e-5)
    assert plain[0] < 0.85


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "sgld", "table_optimizer": "adagrad", "precision": "bfloat16", "inner_dropout": 0.05},
        {"optimizer": "variational_sgd", "tied_softmax": False},
    ],
)
def test_other_optimizers_move_the_layers_and_the_table_downhill(settings):
    model = Transformer(TransformerConfig(**toy.SMALL | settings), SUBWORDS)
    train_step, before, batch = TransformerStep(model, 10**6), model.arrays(), one_row((SOURCES[0], [4, 5, END]))
    losses = [float(train_step.step(batch, 1.0)[0]) for _ in range(40)]
    assert losses[-1] < losses[0] / 2
    assert not any(np.array_equal(before[name], array) for name, array in model.arrays().items())


def test_the_top_of_a_large_vocabulary_is_found_block_by_block():
    values = tf.constant(np.random.default_rng(0).random((9, 4001)) ** 9, tf.float32)
    np.testing.assert_equal(
        [part.numpy() for part in _top_k(values, 7)], [part.numpy() for part in tf.math.top_k(values, 7)]
    )


@pytest.mark.parametrize(("size", "millions"), [("base", 44), ("big", 176)])
def test_the_classic_sizes_build_and_take_a_step(size, millions):
    model = Transformer(TransformerConfig(size=size, precision="float32"), SUBWORDS)
    assert model.count_params() // 10**6 == millions  # without a real vocabulary's table
    before = model.decoder[-1][-1].contract.numpy()
    loss, norm = TransformerStep(model, 100).step.python_function(one_row((SOURCES[0], [4, 5, END])), 1.0)
    assert np.isfinite([loss, norm]).all()
    assert not np.array_equal(model.decoder[-1][-1].contract.numpy(), before)


@pytest.mark.parametrize(("seconds", "chosen"), [([1.0, 2.0], "bfloat16"), ([1.0, 1.1], "float32")])
def test_bfloat16_is_chosen_only_where_it_is_clearly_faster(monkeypatch, seconds, chosen):
    times = iter(seconds)
    monkeypatch.setattr("timeit.repeat", lambda run, **_: (run(), [next(times)])[1])
    assert faster_precision(TransformerConfig(**toy.SMALL)) == chosen
