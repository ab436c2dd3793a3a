"""The private names of TFX and its family that `refit_components.compat` leans on. A failure names what broke."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.pipeline


def test_tf_transform_writes_a_graph_without_beam(tmp_path):
    import tensorflow as tf
    import tensorflow_transform as tft

    from refit_components.compat import write_graph

    write_graph(lambda inputs: {"y": inputs["x"] * 2}, {"x": tf.TensorSpec([None], tf.float32)}, str(tmp_path))
    graph = tf.saved_model.load(tft.TFTransformOutput(str(tmp_path)).transform_savedmodel_dir)
    assert graph.transform_fn({"x": tf.constant([2.0])})["y"][0] == 4, "impl_helper.analyze_in_place has changed"


def test_tfx_s_vertex_entry_point_parses_given_arguments(monkeypatch):
    from tfx.orchestration.kubeflow.v2.container import kubeflow_v2_run_executor as entry

    from refit_components.compat import run_vertex_executor

    calls = []
    monkeypatch.setattr(entry, "main", calls.append)
    run_vertex_executor(["--executor_class_path", "a.B", "--json_serialized_invocation_args", "{}"])
    assert calls[0][0].executor_class_path == "a.B", "kubeflow_v2_run_executor._parse_flags has changed"


def test_tfx_s_vertex_compiler_takes_an_external_artifact():
    from tfx.orchestration.kubeflow.v2 import compiler_utils
    from tfx.types import standard_artifacts

    from refit_components.compat import external_artifacts_as_files

    with external_artifacts_as_files():
        schema = compiler_utils.get_artifact_schema(standard_artifacts.ExternalArtifact)
    assert "tfx.File" in str(schema), "compiler_utils.get_artifact_schema has changed"


def test_beam_s_default_runner_can_be_replaced_and_comes_back():
    from apache_beam.options.pipeline_options import StandardOptions

    from refit_components.compat import dag_runner_on, without_program_arguments

    before = StandardOptions.DEFAULT_RUNNER, sys.argv
    with dag_runner_on("Other"), without_program_arguments():
        assert (StandardOptions.DEFAULT_RUNNER, len(sys.argv)) == ("Other", 1)
    assert before == (StandardOptions.DEFAULT_RUNNER, sys.argv)


def test_kfp_s_client_keeps_its_last_reply():
    import kfp

    from refit_components.compat import last_content_type, server_tag
    from tests.kubeflow.server import TOKEN, serving

    with serving() as server:
        client = kfp.Client(host=server.url, existing_token=TOKEN)
        client.list_experiments(page_size=1)
        assert server_tag(client) == server.version, "kfp.Client._healthz_api has changed"
    assert last_content_type(client) == "application/json", "kfp.Client._experiment_api has changed"


def test_a_run_leaves_out_what_tfx_imports_in_vain_and_can_still_get_it():
    program = """
import sys
from refit_pipelines.runner.importing import resolve_heavy
resolve_heavy("refit_pipelines.runner.tfx_runners:run_local")
unused = {"google.cloud.bigquery.client", *(["nltk", "kubernetes", "keras_tuner"] * (sys.version_info < (3, 11)))}
print(*unused.intersection(sys.modules), end="|")
import matplotlib.pyplot, tensorflow_model_analysis as tfma
from tfx import v1
print(*(one.__name__ for one in (v1.components.Evaluator, tfma.EvalConfig, tfma.EvalResult, matplotlib.pyplot.figure)))
"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said.splitlines()[-1] == "|Evaluator EvalConfig EvalResult figure"
