"""Several workers train the networks that one does."""

import dataclasses
import itertools
import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from refit_models import embedding, transformer
from refit_models.core.errors import InputError
from refit_models.core.group import SINGLE_WORKER
from refit_models.embedding.training import CheckpointSettings
from refit_models.nn.shuffle import ShuffledRows, arrays_of
from refit_models.transformer.batches import epoch
from refit_models.transformer.corpus import Corpus, sample
from refit_models.transformer.model import Transformer
from refit_models.transformer.training import step
from refit_models.transformer.training.step import DataParallelTransformerStep
from refit_models.transformer.vocabulary import Vocabulary
from tests.embedding.frames import Slotter
from tests.embedding.shop import shop
from tests.scale.threads import in_group
from tests.transformer import toy


def assert_close(found, expected, atol):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=atol, rtol=0, err_msg=name)


def uneven_shard(group, count):
    """Of three workers, the chief has nothing."""
    return slice(*[0, 0, count // 3, count][group.rank : group.rank + 2]) if group.size == 3 else group.shard(count)


TEXT = toy.sentences(400, seed=0)
TRANSLATION = toy.SMALL | {"dropout": 0.1, "inner_dropout": 0.1, "width": 24, "steps": 30, "evaluate_every_steps": 10}


def pairs(text, share):
    return toy.as_pairs(*(side[share] for side in text), rows=70)


def train_translator(group, **arguments):
    validation = pairs(toy.sentences(40, seed=1), group.shard(40))
    config = transformer.TransformerConfig(**TRANSLATION, validation_sentences=25, beam_size=1)
    return transformer.train(config, pairs(TEXT, group.shard(400)), validation, group=group, **arguments)


def curve(training):
    return [[value for name, value in point.items() if name != "minutes"] for point in training.evaluations]


@pytest.fixture(scope="module")
def translators(tmp_path_factory):
    """Two workers' results, and a folder with what each wrote. `killed` is the chief's checkpoints after step 20."""
    folder = tmp_path_factory.mktemp("workers")

    def work(group):
        def copy_checkpoints(progress, share):
            if group.is_chief and progress.steps == 25:
                shutil.copytree(own / "checkpoints", folder / "killed")

        own = folder / str(group.rank)
        return train_translator(group, checkpoints=own / "checkpoints", tensorboard=own, on_step=copy_checkpoints)

    return in_group(2, work), folder


def test_two_workers_train_the_single_workers_translator(translators):
    (chief, other), folder = translators
    alone = train_translator(SINGLE_WORKER)
    assert chief.translator.vocabulary.serialized == alone.translator.vocabulary.serialized
    np.testing.assert_allclose(curve(chief), curve(alone), rtol=1e-4)
    assert_close(chief.translator.model.arrays(), alone.translator.model.arrays(), atol=1e-3)
    assert_close(other.translator.model.arrays(), chief.translator.model.arrays(), atol=0)
    assert other.evaluations == chief.evaluations
    assert not (folder / "1").exists()


@pytest.mark.slow
def test_workers_resume_a_translator_and_go_by_the_chiefs_clock(translators, monkeypatch):
    (unbroken, _), folder = translators
    worker = threading.local()
    clock = SimpleNamespace(monotonic=lambda: next(worker.clock))
    for module in "train", "loop":
        monkeypatch.setattr(f"refit_models.transformer.training.{module}.time", clock)

    def work(group):
        worker.clock = itertools.count(step=1 if group.is_chief else 600)
        return train_translator(group, checkpoints=folder / "killed")

    for resumed in in_group(2, work):
        assert resumed.resumed_at == 20
        assert resumed.evaluations[2]["minutes"] - resumed.evaluations[1]["minutes"] == pytest.approx(10 / 60)
        assert_close(resumed.translator.model.arrays(), unbroken.translator.model.arrays(), atol=1e-5)


def test_workers_store_their_own_text_and_get_the_single_workers_sample_and_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("refit_models.transformer.batches.WINDOW", 3)
    text = [["", *TEXT[0][1:]], TEXT[1]]
    vocabulary = Vocabulary.learn(TEXT[0] + TEXT[1], 100)

    def work(group):
        own = pairs(text, uneven_shard(group, 400))
        corpus = Corpus(own, vocabulary, 5, tmp_path / f"{group.rank}-of-{group.size}", group)
        counts = len(corpus), corpus.blank, corpus.too_long, corpus.target_tokens, corpus.checksum()
        return corpus.tokens, [counts, sample(own, 50, 0, group), list(epoch(corpus, 128, seed=1))]

    (tokens, expected), workers = work(SINGLE_WORKER), in_group(3, work)
    np.testing.assert_array_equal(np.concatenate([own for own, _ in workers]), tokens)
    for _, found in workers:
        np.testing.assert_equal(found, expected)


@pytest.mark.slow
def test_a_sparse_table_a_sampler_and_a_worker_without_a_row(tmp_path, monkeypatch):
    changes = {"tied_softmax": False, "table_optimizer": "adagrad", "optimizer": "sgld", "precision": "auto"}
    config = transformer.TransformerConfig(**TRANSLATION | changes)
    vocabulary, worker = Vocabulary.learn(TEXT[0] + TEXT[1], 100), threading.local()
    corpus = Corpus(pairs(TEXT, slice(None)), vocabulary, 16, tmp_path)
    batches = [next(epoch(corpus, tokens, seed=0)) for tokens in (32, 96, 64)]
    monkeypatch.setattr(step, "faster_precision", lambda config: worker.faster)

    def work(group):
        worker.faster = "float32" if group.is_chief else "bfloat16"
        model = Transformer(config, len(vocabulary))
        train_step = (
            DataParallelTransformerStep(model, 1000, group) if group.size > 1 else step.TransformerStep(model, 1000)
        )
        return [list(map(float, train_step.step(batch, 1.0))) for batch in batches], model.arrays()

    losses, weights = work(SINGLE_WORKER)
    for found_losses, found_weights in in_group(2, work):
        np.testing.assert_allclose(found_losses, losses, rtol=1e-5)
        assert_close(found_weights, weights, atol=1e-5)


SHOP = shop(500, seed=1)
SLOTTER = Slotter(SHOP, "score")
ROWS = dataclasses.replace(SLOTTER(SHOP), weights=np.linspace(0.5, 2, 500, dtype=np.float32))
NETWORK = {"hidden": [8], "epochs": 3, "batch_size": 33, "crosses": [["user", "price"]], "cross_buckets": 50}
NETWORK |= {"optimizer": "sgld", "sampling": {"samples": 2, "thinning": 3, "burnin": 3, "prior_stddev": 0.05}}


def train_network(group, changes=None, **arguments):
    chunks = [ROWS.take(np.arange(500)[uneven_shard(group, 500)])]
    validation = [SLOTTER(shop(60, seed=2)[uneven_shard(group, 60)])]
    config = embedding.EmbeddingConfig(**NETWORK | (changes or {}))
    arguments |= {"classes": 0, "vocabularies": SLOTTER.vocabularies, "group": group}
    return embedding.train(config, SLOTTER.layout, chunks, validation, **arguments)


def arrays(result):
    model = result.model
    return model.tables | model.weights | {f"samples/{name}": stack for name, stack in model.samples.items()}


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    """Two workers' results, and a folder with what each wrote. `killed` is the chief's checkpoint in epoch 2."""
    folder = tmp_path_factory.mktemp("workers")

    def work(group):
        def copy_checkpoint(epoch):
            if group.is_chief and epoch.number == 2:
                shutil.copytree(folder / "0", folder / "killed")

        checkpoints = CheckpointSettings(folder / str(group.rank), seconds=0)
        return train_network(group, checkpoints=checkpoints, on_epoch=copy_checkpoint)

    return in_group(2, work), folder


def test_two_workers_train_and_sample_the_single_workers_network(networks):
    (chief, other), folder = networks
    alone = train_network(SINGLE_WORKER)
    np.testing.assert_allclose(chief.curve, alone.curve, rtol=1e-5)
    assert_close(arrays(chief), arrays(alone), atol=1e-4)
    assert_close(arrays(other), arrays(chief), atol=0)
    assert not (folder / "1").exists()


@pytest.mark.slow
def test_another_number_of_workers_resumes_a_network_though_the_chief_has_no_rows(networks):
    (unbroken, _), folder = networks
    checkpoints, epochs = CheckpointSettings(folder / "killed"), []
    chief, *_ = in_group(3, lambda group: train_network(group, checkpoints=checkpoints, on_epoch=epochs.append))
    assert {epoch.number for epoch in epochs} == {2, 3}
    np.testing.assert_allclose(chief.curve, unbroken.curve, rtol=1e-5)
    assert_close(arrays(chief), arrays(unbroken), atol=1e-4)


@pytest.mark.parametrize("bucket_bytes", [10**9, 15_000])
def test_workers_store_their_own_rows_and_get_the_single_workers_blocks(bucket_bytes, tmp_path):
    def work(group):
        (folder := tmp_path / f"{group.rank}-of-{group.size}").mkdir()
        chunks = map(ROWS.take, np.array_split(np.arange(500)[uneven_shard(group, 500)], 7))
        rows = ShuffledRows(chunks, SLOTTER.layout, folder, 0, group, bucket_bytes)
        return [arrays_of(block) for block in rows.blocks(1, 64)]

    expected = work(SINGLE_WORKER)
    for blocks in in_group(3, work):
        np.testing.assert_equal(blocks, expected)
    assert [any((tmp_path / f"{index}-of-3").iterdir()) for index in (0, 1)] == [False, bucket_bytes < 10**9]


@pytest.mark.parametrize(
    ("changes", "message"), [({"accelerator": "tpu"}, "one worker, not 2"), ({"batch_size": 1}, "Raise `batch_size`")]
)
def test_what_workers_cannot_share_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        in_group(2, lambda group: train_network(group, changes))


def test_workers_that_see_different_checkpoints_are_refused(networks, translators):
    with pytest.raises(InputError, match="different checkpoints"):
        in_group(2, lambda group: train_network(group, checkpoints=CheckpointSettings(networks[1] / str(group.rank))))
    with pytest.raises(InputError, match="different checkpoints"):
        in_group(2, lambda group: train_translator(group, checkpoints=translators[1] / f"{group.rank}/checkpoints"))
