"""The Transformer over histories: its batches, its graph in serving, its hardware, and when it is used."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from refit_components.data.spec import Column
from refit_components.kinds.wals.export import serving_module
from refit_models.core.errors import InputError
from refit_models.nn.accelerator import EmbeddingFeature
from refit_models.nn.distributed_lookup import TPULookup
from refit_models.recommender import ranker, sequence_training
from refit_models.recommender.config import RecommenderConfig
from refit_models.recommender.model import RankerChoice, SequenceModel
from refit_models.recommender.retrievers import Profiles
from refit_models.recommender.sequence import LENGTH, WIDTH, SequenceModule, SequenceNetwork
from refit_models.recommender.sequence_training import Batch, SequenceTrainer, batches
from refit_models.recommender.training import train_recommender
from tests.embedding.pretend_tpu import operations, pretend_tpu
from tests.wals.logs import split_by_time, striding_lines, weekly_lines
from tests.wals.signatures import saved_signatures

LINES = striding_lines()
SETTINGS = {"row": "user", "column": "item", "regularization": 2, "unobserved_weight": 0.1, "frequency_exponent": 1}


def second_stage(lines, days, **settings):
    log = split_by_time(lines, days)
    recommender = train_recommender(RecommenderConfig(**SETTINGS | settings), log)
    return recommender, ranker.train_second_stage(recommender, log, lines, days)


def test_a_batch_pairs_each_item_with_its_own_users_next():
    batch = next(batches(Profiles.of(LINES, 1), np.random.default_rng(0)))
    walks = LINES.columns.reshape(LINES.shape[0], -1)
    assert np.all((batch.next_items - batch.items) % 120 == (walks[:, 1] - walks[:, 0])[batch.owners] % 120)
    assert not list(batches(Profiles.of(LINES.take(LINES.days == 0), 1), np.random.default_rng(0)))


def test_serving_gives_a_history_the_state_that_it_has_in_a_row_of_training():
    random, network = np.random.default_rng(0), SequenceNetwork()
    for weight in network.weights:
        weight.assign(weight.numpy() + random.normal(0, 0.1, weight.shape))
    table = random.standard_normal((100, WIDTH), np.float32)
    module = SequenceModule(SequenceModel(table, {weight.name: weight.numpy() for weight in network.weights}))
    short, long = [5, 9, 2], list(range(40, 80))
    entries = [(user, item, len(own) - 1 - at) for user, own in ((0, short), (2, long)) for at, item in enumerate(own)]
    lists, columns, steps = random.permutation(entries).T
    logits = module.logits(*map(tf.constant, (lists, columns, steps.astype(np.float32), np.int64(3))))[:, :100]
    row, owners = [7, 8, *short, 1, *long[-LENGTH:]], [[4, 4, 0, 0, 0, 3, *[2] * LENGTH]]
    states = network.states(tf.constant(table[row]), tf.constant(owners)).numpy()
    np.testing.assert_allclose(logits, [table @ states[4], np.zeros(100), table @ states[-1]], atol=2e-4)


@pytest.mark.slow
def test_it_learns_what_no_single_item_tells_and_is_served_for_that(monkeypatch, tmp_path):
    monkeypatch.setattr(ranker, "_MAX_FOLDS", 1)
    monkeypatch.setattr(sequence_training, "_FEWEST_STEPS", 200)
    monkeypatch.setattr(sequence_training, "_DROPOUT", 0.1)  # this log has no noise
    monkeypatch.setattr(ranker, "_wants_sequence", lambda *_: True)
    recommender, stage = second_stage(LINES, 1)
    assert stage.ndcg["sequence"] > stage.ndcg["followers"] + 0.1
    assert RankerChoice.from_json(stage.choice.to_json()).blend.sequence >= 1
    columns = (Column(name=name, type="category") for name in ("user", "item"))
    call = saved_signatures(*serving_module(recommender, *columns, stage.reranker), tmp_path)
    histories = [[f"i{start + stride * step}" for step in range(4)] for start, stride in ((10, 11), (64, -7), (40, 1))]
    assert call("recommend_from_history", item=histories, top=1)["column"][:, 0].tolist() == [b"i54", b"i36", b"i44"]


def test_auto_trains_it_only_where_order_matters_and_serves_it_only_for_a_gain(monkeypatch):
    trained = []

    def useless(profiles, factors, config):
        trained.append(profiles)
        weights = {weight.name: weight.numpy() for weight in SequenceNetwork().weights}
        return SequenceModel(np.random.default_rng(0).standard_normal((len(factors), WIDTH), np.float32), weights)

    monkeypatch.setattr(ranker, "_fit_sequence", useless)
    monkeypatch.setattr(ranker, "_FEWEST_LINES_FOR_A_SEQUENCE", 0)
    monkeypatch.setattr(ranker, "_MAX_FOLDS", 1)
    second_stage(weekly_lines(), 14, exclude_seen=False)
    second_stage(LINES, 1, sequence=False)
    assert not trained
    _, stage = second_stage(LINES, 1)
    assert [past.places.nnz for past in trained] == [np.sum(LINES.days < LINES.days.max())]
    assert "sequence" in stage.ndcg and stage.reranker.sequence is None


def test_it_is_refused_without_times_or_a_second_stage():
    log = split_by_time(LINES, 1)
    recommender = train_recommender(RecommenderConfig(**SETTINGS, sequence=True), log)
    with pytest.raises(InputError, match=r"Give data\.time"):
        ranker.train_second_stage(recommender, log, dataclasses.replace(LINES, days=None), None)
    with pytest.raises(ValueError, match="second stage"):
        RecommenderConfig(**SETTINGS, sequence=True, rerank=False)


@pytest.mark.slow
def test_two_devices_train_as_one_does():
    command = [sys.executable, "-m", "tests.wals.two_devices"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]


@pytest.mark.parametrize(
    ("feature", "expected"),
    [
        (
            EmbeddingFeature.V1,
            {"EnqueueTPUEmbeddingArbitraryTensorBatch", "RecvTPUEmbeddingActivations", "SendTPUEmbeddingGradients"},
        ),
        (EmbeddingFeature.V2, {"XlaSparseDenseMatmulWithCsrInput", "XlaSparseDenseMatmulGradWithAdamAndCsrInput"}),
    ],
)
def test_its_step_traces_into_the_embedding_engines_operations(feature, expected, monkeypatch):
    monkeypatch.setattr(TPULookup, "write", lambda *_: None)  # it goes through the engine's memory
    trainer = SequenceTrainer(np.ones((120, 8), np.float32), pretend_tpu(feature, monkeypatch), 0)
    batch = Batch(*map(tf.constant, next(batches(Profiles.of(LINES, 1), np.random.default_rng(0)))))
    assert expected <= operations(trainer.step.get_concrete_function(batch, tf.constant(1.0)))
