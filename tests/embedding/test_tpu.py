import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from refit_models.core.errors import InputError
from refit_models.embedding import EmbeddingConfig, EmbeddingConfigSpec, EmbeddingModel, Feature, SparseLookup, Table
from refit_models.nn.accelerator import EmbeddingFeature, find_accelerator
from tests.embedding.pretend_tpu import operations, pretend_tpu


@pytest.mark.slow
def test_two_replicas_with_tables_of_their_own_or_a_stand_in_engine_learn_what_the_cpu_learns(tmp_path):
    command = [sys.executable, "-m", "tests.embedding.stand_in", tmp_path]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]
    cpu, *others = (EmbeddingModel.load(tmp_path / name) for name in ("cpu", "tpu", "replicated"))
    assert cpu.tables["tbl___wide__"].any()
    for name, expected in (cpu.tables | cpu.weights).items():
        for other in others:
            np.testing.assert_allclose((other.tables | other.weights)[name], expected, atol=2e-4, err_msg=name)


TABLE = Table(name="t", vocabulary_size=70, dimension=4)
FEATURES = [Feature(name="a", table=TABLE), Feature(name="b", table=TABLE, max_sequence_length=3)]
SPEC = EmbeddingConfigSpec(FEATURES, "adam", clipping_limit=2)


@pytest.mark.parametrize(
    ("feature", "expected"),
    [
        (
            EmbeddingFeature.V1,
            {"EnqueueTPUEmbeddingArbitraryTensorBatch", "RecvTPUEmbeddingActivations", "SendTPUEmbeddingGradients"},
        ),
        (
            EmbeddingFeature.V2,
            {"XlaSparseDenseMatmulWithCsrInput", "XlaSparseDenseMatmulGradWithAdamAndCsrInput", "Minimum"},
        ),
        (EmbeddingFeature.UNSUPPORTED, {"UnsortedSegmentSum", "Minimum"}),
    ],
)
def test_the_hardwares_feature_picks_the_operations_that_a_step_traces_into(feature, expected, monkeypatch):
    accelerator = pretend_tpu(feature, monkeypatch)
    lookup = accelerator.lookup(SPEC, 8)

    def on_a_replica():
        vectors = lookup.dequeue()
        assert {name: value.shape for name, value in vectors.items()} == {"a": (5, 4), "b": (5, 3, 4)}
        lookup.apply_gradients(vectors)

    @tf.function(autograph=False)
    def step(values):
        ids = tf.SparseTensor([[0, 0], [4, 0]], values, [5, 7])
        lookup.enqueue({"a": ids, "b": ids}, {"a": ids.with_values([1.0, 2.0])}, training=True)
        accelerator.strategy.run(tf.autograph.experimental.do_not_convert(on_a_replica))

    assert expected <= operations(step.get_concrete_function(tf.TensorSpec([2], tf.int64)))
    if feature == EmbeddingFeature.V1:
        [described] = lookup.engine._config_proto.table_descriptor
        assert (described.name, described.optimization_parameters.clipping_limits.upper.value) == ("tbl_t", 2)


def test_sparse_cores_tables_are_laid_out_as_tensorflow_lays_out_their_first_values(monkeypatch, tmp_path):
    def row_numbers(shape, dtype=None):
        return tf.tile(tf.range(shape[0], dtype=tf.float32)[:, None], [1, shape[1]])

    monkeypatch.setattr(Table, "build_initializer", lambda table: row_numbers)
    lookup = pretend_tpu(EmbeddingFeature.V2, monkeypatch).lookup(SPEC, 8)
    np.testing.assert_array_equal(lookup.read()["tbl_t"], row_numbers((70, 4)))

    host, random = SparseLookup(SPEC), np.random.default_rng(0)
    host.write(values := {name: random.random((70, 4), np.float32) for name in host.variables})
    host.save(tmp_path / "tables")
    lookup.restore(tmp_path / "tables")
    np.testing.assert_equal(lookup.read(slots=True), values)


def test_a_pod_is_reached_by_its_address_and_asked_for_its_feature(monkeypatch):
    calls = mock.Mock()
    calls.strategy.return_value.extended.tpu_hardware_feature.embedding_feature = EmbeddingFeature.V2
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", calls.resolver)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", calls.connect)
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", calls.initialize)
    monkeypatch.setattr(tf.distribute, "TPUStrategy", calls.strategy)
    found = find_accelerator(EmbeddingConfig(accelerator="grpc://pod.invalid:8470").accelerator)
    assert [name for name, *_ in calls.mock_calls] == ["resolver", "connect", "initialize", "strategy"]
    calls.resolver.assert_called_once_with(tpu="grpc://pod.invalid:8470")
    assert found.embedding_feature == EmbeddingFeature.V2


@pytest.mark.parametrize("name", ["gpu", "tpu"])
def test_absent_hardware_is_an_error_and_no_resolver_is_built(name, monkeypatch):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", None)
    with pytest.raises(InputError, match=f"no {name.upper()} on this machine.*`accelerator: cpu`"):
        find_accelerator(name)
