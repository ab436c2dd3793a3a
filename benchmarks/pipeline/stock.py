"""The peers of `speed.py`. Each prints the seconds of its steps as JSON.

python -m benchmarks.pipeline.stock tfx|pandas CSV FOLDER
"""

import json
import sys
import time
from pathlib import Path

LABEL = "label"


def preprocessing_fn(inputs):
    import tensorflow_transform as tft

    def encode(values):
        return tft.compute_and_apply_vocabulary(values) if values.dtype == "string" else tft.scale_to_z_score(values)

    return {name: values if name == LABEL else encode(values) for name, values in inputs.items()}


def run_fn(fn_args):
    """Learns nothing: it exports the transform, and a function of its outputs."""
    import tensorflow as tf
    import tensorflow_transform as tft

    transform, module = tft.TFTransformOutput(fn_args.transform_graph_path), tf.Module()
    module.layer = transform.transform_features_layer()
    spec = {name: feature for name, feature in transform.raw_feature_spec().items() if name != LABEL}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")])
    def serve(examples):
        features = module.layer(tf.io.parse_example(examples, spec)).values()
        return {"logistic": tf.sigmoid(sum(tf.cast(values, tf.float32) for values in features) / 100)}

    tf.saved_model.save(module, fn_args.serving_model_dir, {"serving_default": serve})


def stock_tfx(csv: Path, folder: Path) -> dict[str, float]:
    import tensorflow_model_analysis as tfma
    from tfx import v1 as tfx
    from tfx.orchestration.portable.launcher import Launcher

    parts = tfx.components
    raw = parts.CsvExampleGen(str(csv.parent))
    examples = raw.outputs["examples"]
    statistics = parts.StatisticsGen(examples)
    schema = parts.SchemaGen(statistics.outputs["statistics"])
    validator = parts.ExampleValidator(statistics.outputs["statistics"], schema.outputs["schema"])
    transform = parts.Transform(examples, schema.outputs["schema"], preprocessing_fn="pipeline_stock.preprocessing_fn")
    trainer = parts.Trainer(
        run_fn="pipeline_stock.run_fn",
        examples=transform.outputs["transformed_examples"],
        transform_graph=transform.outputs["transform_graph"],
    )
    config = tfma.EvalConfig(
        model_specs=[tfma.ModelSpec(label_key=LABEL)],
        metrics_specs=[tfma.MetricsSpec(metrics=[tfma.MetricConfig(class_name="AUC")])],
        slicing_specs=[tfma.SlicingSpec()],
    )
    evaluator = parts.Evaluator(examples, trainer.outputs["model"], eval_config=config)
    pushed = tfx.proto.PushDestination(filesystem={"base_directory": str(folder / "pushed")})
    pusher = parts.Pusher(trainer.outputs["model"], push_destination=pushed)

    seconds: dict[str, float] = {}

    launch = Launcher.launch

    def timed_launch(launcher):
        start = time.perf_counter()
        launch(launcher)
        seconds[launcher._pipeline_node.node_info.id.replace("Trainer", "train")] = time.perf_counter() - start

    Launcher.launch = timed_launch
    tfx.orchestration.LocalDagRunner().run(
        tfx.dsl.Pipeline(
            pipeline_name="stock",
            pipeline_root=str(folder / "root"),
            components=[raw, statistics, schema, validator, transform, trainer, evaluator, pusher],
            metadata_connection_config=tfx.orchestration.metadata.sqlite_metadata_connection_config(str(folder / "db")),
            beam_pipeline_args=[
                "--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner",
                "--sdk_container_image=unused",
            ],
        )
    )
    return seconds


def pandas_script(csv: Path, folder: Path) -> dict[str, float]:
    """The floor: it checks nothing, compares with nothing, and its model does not take raw values."""
    import lightgbm
    import pandas as pd
    from sklearn.metrics import log_loss

    table = pd.read_csv(csv)
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    labels, held = table.pop(LABEL), table.index % 10 == 0
    start = time.perf_counter()
    model = lightgbm.LGBMClassifier(n_estimators=100, max_depth=6, num_leaves=64, verbose=-1)
    model.fit(table[~held], labels[~held])
    seconds = time.perf_counter() - start
    print(log_loss(labels[held], model.predict_proba(table[held])), file=sys.stderr)
    model.booster_.save_model(folder / "model.txt")
    return {"train": seconds}


if __name__ == "__main__":
    print(json.dumps({"seconds": {"tfx": stock_tfx, "pandas": pandas_script}[sys.argv[1]](*map(Path, sys.argv[2:]))}))
