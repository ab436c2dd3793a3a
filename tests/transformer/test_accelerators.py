import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from refit_models.core.errors import InputError
from refit_models.nn.accelerator import EmbeddingFeature
from refit_models.transformer import TransformerConfig, train
from refit_models.transformer.batches import PackedBatch, batch_shapes
from refit_models.transformer.model import Transformer
from refit_models.transformer.training.strategy_step import StrategyTransformerStep
from tests.embedding.pretend_tpu import operations, pretend_tpu
from tests.transformer import toy


@pytest.mark.slow
def test_two_devices_with_xla_train_as_one_does_tied_and_untied():
    command = [sys.executable, "-m", "tests.transformer.two_devices"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]
    assert run.stdout.count("tied_softmax") == 2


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
def test_an_untied_step_traces_into_the_embedding_engines_operations(feature, expected, monkeypatch):
    config = TransformerConfig(**toy.SMALL | {"tied_softmax": False, "max_length": 64, "batch_tokens": 160})
    step = StrategyTransformerStep(Transformer(config, 50), 1000, pretend_tpu(feature, monkeypatch))
    shapes = batch_shapes(config.batch_tokens, config.max_length)
    assert shapes == [(5, 32), (2, 64)]
    batch = PackedBatch(*[tf.constant(np.ones(shapes[-1], np.int32))] * 7)  # fewer places than the engine has
    found = operations(step.traced.get_concrete_function(batch, tf.constant(1.0)))
    assert expected <= found
    assert step._copy.model.table is None  # the cores hold no second table


def test_absent_hardware_and_a_sampler_on_a_tpu_are_refused(monkeypatch):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", None)
    with pytest.raises(InputError, match="no TPU on this machine"):
        train(TransformerConfig(accelerator="tpu"), [], [])
    model = Transformer(TransformerConfig(**toy.SMALL, optimizer="sgld"), 50)
    with pytest.raises(InputError, match="trains on one CPU or GPU"):
        StrategyTransformerStep(model, 1000, pretend_tpu(EmbeddingFeature.UNSUPPORTED, monkeypatch))
