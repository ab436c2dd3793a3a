"""Refit's components among TFX's own, in the pipeline of the docs."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

pytestmark = pytest.mark.pipeline


def run(folder, components, root=None):
    from tfx import v1 as tfx

    from refit_pipelines.job.beam import IN_PROCESS

    tfx.orchestration.LocalDagRunner().run(
        tfx.dsl.Pipeline(
            pipeline_name="stock",
            pipeline_root=root or str(folder / "root"),
            components=components,
            metadata_connection_config=tfx.orchestration.metadata.sqlite_metadata_connection_config(str(folder / "db")),
            beam_pipeline_args=list(IN_PROCESS),
        )
    )


def output(folder, component, key):
    (path,) = (folder / "root" / component / key).iterdir()
    return path


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    import tensorflow_model_analysis as tfma
    from tfx import v1 as tfx

    folder, random = tmp_path_factory.mktemp("stock"), np.random.default_rng(0)
    table = pd.DataFrame(
        {"age": random.integers(18, 80, 900), "x": random.normal(size=900), "job": random.choice(list("abc"), 900)}
    )
    table["y"] = (table["age"] / 20 + table["x"] + 2 * (table["job"] == "a") + random.logistic(size=900) > 3).astype(
        int
    )
    table.loc[::9, ["x", "job"]] = None
    (folder / "data").mkdir()
    table.to_csv(folder / "data/rows.csv", index=False)

    (example,) = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/components.md").read_text(), re.DOTALL
    )
    exec(example.replace('"data"', repr(f"{folder}/data")).replace('"pushed"', repr(f"{folder}/pushed")), names := {})
    raw, model, blessing = names["raw"], names["trainer"].outputs["model"], names["evaluator"].outputs["blessing"]
    config = tfma.EvalConfig(
        model_specs=[tfma.ModelSpec(label_key="y")],
        metrics_specs=[
            tfma.MetricsSpec(metrics=[tfma.MetricConfig(class_name="AUC", config='"num_thresholds": 2000')])
        ],
        slicing_specs=[tfma.SlicingSpec()],
    )
    others = [
        tfx.components.BulkInferrer(raw, model, blessing, data_spec=tfx.proto.DataSpec(example_splits=["eval"])),
        tfx.components.Evaluator(raw, model, eval_config=config).with_id("Tfma"),
    ]
    run(folder, names["components"] + others)
    return folder


@pytest.fixture(scope="module")
def auc(stock):
    evaluation = json.loads((output(stock, "Evaluator", "evaluation") / "evaluation.json").read_text())
    return evaluation["measurements"]["estimates"]["candidate"]["auc"]["value"]


def test_the_stock_pusher_takes_our_blessing(stock):
    assert len(list(stock.glob("pushed/*/saved_model.pb"))) == 1


def test_tfma_computes_our_auc(stock, auc):
    import tensorflow_model_analysis as tfma

    found = tfma.load_eval_result(str(output(stock, "Tfma", "evaluation"))).get_metrics_for_slice()
    assert found["auc"]["doubleValue"] == pytest.approx(auc, abs=2e-3)


def test_the_bulk_inferrer_gives_the_scores_that_we_judged(stock, auc):
    import tensorflow as tf
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    files = list(map(str, output(stock, "BulkInferrer", "inference_result").iterdir()))
    logs = [PredictionLog.FromString(record.numpy()).predict_log for record in tf.data.TFRecordDataset(files, "GZIP")]
    inputs = [tf.train.Example.FromString(log.request.inputs["examples"].string_val[0]) for log in logs]
    labels = [example.features.feature["y"].int64_list.value[0] for example in inputs]
    scores = [tf.make_ndarray(log.response.outputs["logistic"]).item() for log in logs]
    assert metrics.roc_auc_score(labels, scores) == pytest.approx(auc, abs=1e-4)
    assert auc > 0.7


def test_our_example_gen_reads_and_writes_tf_examples(stock, tmp_path):
    import tensorflow as tf

    from refit_components import ExampleGen

    def rows(folder):
        records = tf.data.TFRecordDataset(list(map(str, Path(folder).glob("Split-*/*"))), "GZIP")
        features = [tf.train.Example.FromString(record.numpy()).features.feature for record in records]
        return sorted(
            (f["age"].int64_list.value[0], [*f["x"].float_list.value], [*f["job"].bytes_list.value]) for f in features
        )

    source = output(stock, "CsvExampleGen", "examples")
    run(tmp_path, [ExampleGen({"train": f"{source}/Split-*/*"}, tf_examples=True)])
    assert rows(output(tmp_path, "ExampleGen", "examples")) == rows(source)
