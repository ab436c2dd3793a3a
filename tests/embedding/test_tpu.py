import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from refit_models.embedding import EmbeddingConfigSpec, EmbeddingModel, Feature, Table, TPULookup
from refit_models.embedding.training.accelerator import find_accelerator
from refit_models.errors import InputError


@pytest.mark.slow
def test_two_replicas_behind_a_stand_in_learn_what_the_cpu_learns(tmp_path):
    command = [sys.executable, "-m", "tests.embedding.stand_in", tmp_path]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]
    cpu, tpu = (EmbeddingModel.load(tmp_path / name) for name in ("cpu", "tpu"))
    assert cpu.tables["tbl___wide__"].any()
    for name, expected in (cpu.tables | cpu.weights).items():
        np.testing.assert_allclose((tpu.tables | tpu.weights)[name], expected, atol=2e-4, err_msg=name)


def test_a_step_traces_into_tensorflows_tpu_operations(monkeypatch):
    """The real `enqueue`, `dequeue` and `apply_gradients`, with their checks, on an engine told that it has a TPU."""
    table = Table(name="t", vocabulary_size=9, dimension=4)
    features = [Feature(name="a", table=table), Feature(name="b", table=table, max_sequence_length=3)]
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    lookup = TPULookup(EmbeddingConfigSpec(features, "adam", clipping_limit=2), strategy, capacity=8)
    engine = lookup.engine
    monkeypatch.setattr(strategy.extended, "num_hosts", 1, raising=False)
    engine._using_tpu, engine._dynamic_learning_rates = True, []
    engine._get_and_update_output_shapes_from_input(lookup.input_shapes)
    engine._config_proto = engine._create_config_proto()

    @tf.function(autograph=False)
    def step(values):
        ids = tf.SparseTensor([[0, 0], [4, 0]], values, [5, 7])
        lookup.enqueue({"a": ids, "b": ids}, {"a": ids.with_values([1.0, 2.0])}, training=True)
        vectors = lookup.dequeue()
        assert {name: value.shape for name, value in vectors.items()} == {"a": (5, 4), "b": (5, 3, 4)}
        lookup.apply_gradients(vectors)

    graph = step.get_concrete_function(tf.TensorSpec([2], tf.int64)).graph
    assert [operation.type for operation in graph.get_operations() if "TPU" in operation.type] == [
        "EnqueueTPUEmbeddingArbitraryTensorBatch",
        "RecvTPUEmbeddingActivations",
        "SendTPUEmbeddingGradients",
    ]
    [described] = engine._config_proto.table_descriptor
    assert (described.name, described.optimization_parameters.clipping_limits.upper.value) == ("tbl_t", 2)


@pytest.mark.parametrize("name", ["gpu", "tpu"])
def test_absent_hardware_is_an_error_and_no_resolver_is_built(name, monkeypatch):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", None)
    with pytest.raises(InputError, match=f"no {name.upper()} on this machine.*`accelerator: cpu`"):
        find_accelerator(name)
