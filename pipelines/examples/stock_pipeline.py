"""A stock TFX pipeline with a Keras Trainer, to which Refit adds only its gate and its registry.

python stock_pipeline.py DATA WORK     # DATA is a folder with the CSV file of taxi.yaml, not gzipped
refit history taxi-stock --root WORK/registry
"""

import sys
from typing import Any

import keras
import tensorflow as tf
import tensorflow_transform as tft
from tfx import v1 as tfx

from refit_components import Evaluator
from refit_pipelines import ChampionResolver, RegistryPusher

NAME, LABEL, FEATURES = "taxi-stock", "fare", ("trip_miles", "trip_seconds")
OFFLINE = ["--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner", "--sdk_container_image=unused"]


def preprocessing_fn(inputs: dict[str, Any]) -> dict[str, tf.Tensor]:
    def filled(name: str) -> tf.Tensor:
        return tf.cast(tf.sparse.reduce_sum(inputs[name], 1), tf.float32)

    numbers = tf.stack([tf.math.log1p(filled(name)) for name in FEATURES], 1)
    numbers = tf.reshape(numbers, [-1, len(FEATURES)])
    return {"numbers": tft.scale_to_z_score(numbers, elementwise=True), LABEL: tf.reshape(filled(LABEL), [-1, 1])}


def run_fn(fn_args: tfx.components.FnArgs) -> None:
    transform = tft.TFTransformOutput(fn_args.transform_output)
    records = tf.data.TFRecordDataset(tf.io.gfile.glob(fn_args.train_files), "GZIP").repeat().shuffle(10_000, seed=0)
    batches = records.batch(128).map(lambda some: tf.io.parse_example(some, transform.transformed_feature_spec()))
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([len(FEATURES)]), keras.layers.Dense(32, "relu"), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.02), "mae")
    model.fit(batches.map(lambda rows: (rows["numbers"], rows[LABEL])), steps_per_epoch=fn_args.train_steps, verbose=0)

    served = tf.Module()
    served.weights = [weight.value for weight in model.variables]  # as TensorFlow Serving can restore them
    served.transform = transform.transform_features_layer()

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")])
    def serve(examples: tf.Tensor) -> dict[str, tf.Tensor]:
        raw = tf.io.parse_example(examples, {name: transform.raw_feature_spec()[name] for name in FEATURES})
        return {"outputs": model(served.transform(raw)["numbers"])}

    tf.saved_model.save(served, fn_args.serving_model_dir, {"serving_default": serve})


def run(data: str, work: str, steps: int = 1000) -> None:
    examples = tfx.components.CsvExampleGen(input_base=data)
    raw = examples.outputs["examples"]
    statistics = tfx.components.StatisticsGen(raw)
    schema = tfx.components.SchemaGen(statistics.outputs["statistics"], infer_feature_shape=False)
    transform = tfx.components.Transform(
        raw, schema.outputs["schema"], preprocessing_fn="stock_pipeline.preprocessing_fn", disable_statistics=True
    )
    trainer = tfx.components.Trainer(
        run_fn="stock_pipeline.run_fn",
        examples=transform.outputs["transformed_examples"],
        transform_graph=transform.outputs["transform_graph"],
        train_args=tfx.proto.TrainArgs(num_steps=steps),
    )

    model, root = trainer.outputs["model"], f"{work}/registry"
    champion = ChampionResolver(NAME, root)
    evaluator = Evaluator(
        raw,
        model,
        champion.outputs["model"],
        anchor_model=champion.outputs["anchor"],
        config={"label": LABEL, "loss": "absolute"},
    )
    pusher = RegistryPusher(NAME, root, model, evaluator.outputs["evaluation"])

    tfx.orchestration.LocalDagRunner().run(
        tfx.dsl.Pipeline(
            pipeline_name=NAME,
            pipeline_root=f"{work}/artifacts",
            components=[examples, statistics, schema, transform, trainer, champion, evaluator, pusher],
            metadata_connection_config=tfx.orchestration.metadata.sqlite_metadata_connection_config(f"{work}/mlmd.db"),
            beam_pipeline_args=OFFLINE,
            enable_cache=True,
        )
    )


if __name__ == "__main__":
    run(*sys.argv[1:3])
