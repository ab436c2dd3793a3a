"""Models that Refit did not train, before the gate and in the registry."""

import functools
import itertools
import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import expit
from sklearn import metrics
from tfx.types import standard_artifacts

import refit_pipelines
from refit_components import Evaluator
from refit_components.gate.evidence import Evaluation, Evidence
from refit_components.gate.rules import decide
from refit_models.core.errors import InputError
from refit_pipelines.job.beam import IN_PROCESS
from tests.cli import refit

pytestmark = pytest.mark.pipeline
RANDOM = np.random.default_rng(0)
LONG = 2**40  # a float32 cannot tell this from the next
ROWS = pd.DataFrame({"x": RANDOM.normal(size=1200).astype(np.float32), "shop": LONG + RANDOM.integers(2, size=1200)})
LOGITS = 2 * ROWS["x"] + 2 * (ROWS["shop"] % 2) - 1
ROWS["y"] = np.where(RANDOM.logistic(size=1200) < LOGITS, "yes", "no")
ROWS["amount"] = (LOGITS + RANDOM.normal(size=1200)).astype(np.float32)
FEATURES = {"x": tf.io.FixedLenFeature([], tf.float32), "shop": tf.io.FixedLenFeature([], tf.int64)}


def logits(features, slope=2.0):
    return (slope * features["x"] + 2 * tf.cast(features["shop"] % 2, tf.float32) - 1)[:, None]


def from_examples(answer, features=FEATURES):
    spec = tf.TensorSpec([None], tf.string, "examples")
    return {
        "serving_default": tf.function(lambda rows: answer(tf.io.parse_example(rows, features)), input_signature=[spec])
    }


class Pipeline:
    """Runs executors on artifacts in a folder."""

    def __init__(self, folder, rows=ROWS):
        self.folder, self._names = folder, itertools.count()
        self.examples = self.artifact(standard_artifacts.Examples)
        for split, part in (("train", rows[: len(rows) // 2]), ("eval", rows[len(rows) // 2 :])):
            (place := folder / f"0/Split-{split}").mkdir()
            with tf.io.TFRecordWriter(str(place / "data.gz"), "GZIP") as writer:
                for row in part.to_dict("records"):
                    example = tf.train.Example()
                    for name, value in row.items():
                        kind = {str: "bytes_list", int: "int64_list", float: "float_list"}[type(value)]
                        getattr(example.features.feature[name], kind).value.append(
                            value.encode() if kind == "bytes_list" else value
                        )
                    writer.write(example.SerializeToString())

    def artifact(self, kind):
        made = kind()
        (folder := self.folder / str(next(self._names))).mkdir()
        made.uri = str(folder)
        return made

    def model(self, signatures):
        model = self.artifact(standard_artifacts.Model)
        tf.saved_model.save(tf.Module(), f"{model.uri}/Format-Serving", signatures)
        return model

    def run(self, component, **inputs):
        executor = component.executor_spec.executor_class
        outputs = {key: self.artifact(channel.type) for key, channel in component.outputs.items()}
        context = executor.Context(beam_pipeline_args=list(IN_PROCESS), tmp_dir=str(self.folder / "tmp"), unique_id="0")
        listed = ({key: [artifact] for key, artifact in side.items()} for side in (inputs, outputs))
        executor(context).Do(*listed, component.exec_properties)
        return SimpleNamespace(**outputs)

    def evaluate(self, model, config, **others):
        evaluator = Evaluator(channel(self.examples), channel(model), config=config)
        made = self.run(evaluator, examples=self.examples, model=model, **others).evaluation
        return made, Evaluation.read(self.folder / made.uri)

    def night(self, model, config, compared=True):
        root = self.folder / "registry"
        champion = self.run(refit_pipelines.ChampionResolver("mine", root)).model
        evaluation, _ = self.evaluate(model, config, **({"baseline_model": champion} if compared else {}))
        pusher = refit_pipelines.RegistryPusher("mine", root, channel(model), channel(evaluation))
        # A retry adds nothing.
        first, again = (self.run(pusher, model=model, evaluation=evaluation).record.uri for _ in range(2))
        records = [json.loads((self.folder / uri / "record.json").read_text()) for uri in (first, again)]
        assert (records[1]["version"], records[1]["status"]) == (records[0]["version"], "unchanged")
        return records[0]


def channel(artifact):
    from tfx.types import Channel

    return Channel(type=type(artifact))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return Pipeline(tmp_path_factory.mktemp("table"))


def measured(pipeline, signatures, config):
    return pipeline.evaluate(pipeline.model(signatures), config)[1].measurements.candidate_metrics


BY_NAME = tf.function(
    lambda x, shop: {"p": tf.sigmoid(logits({"x": x[:, 0], "shop": shop}))},
    input_signature=[tf.TensorSpec([None, 1], name="x"), tf.TensorSpec([None], tf.int64, "shop")],
)


@pytest.mark.parametrize(
    ("signatures", "config"),
    [
        (from_examples(lambda rows: tf.sigmoid(logits(rows))), {}),
        (from_examples(lambda rows: tf.sigmoid(logits(rows))), {"kind": "gbdt", "trees": 5}),
        (from_examples(lambda rows: {"a": logits(rows), "b": -logits(rows)}), {"output": "a", "logits": True}),
        (from_examples(lambda rows: tf.sigmoid(logits(rows) * [1, -1])), {"classes": ["yes", "no"]}),
        ({"serving_default": BY_NAME}, {}),
    ],
)
def test_a_classifier_gets_scikit_learns_log_loss(table, signatures, config):
    expected = metrics.log_loss(ROWS["y"][600:], expit(LOGITS[600:]))
    assert measured(table, signatures, {"label": "y"} | config)["log_loss"] == pytest.approx(expected, rel=1e-5)


def test_a_regressor_gets_its_own_losss_metric(table):
    found = measured(table, from_examples(logits), {"label": "amount", "loss": "quantile", "quantile": 0.9})
    expected = metrics.mean_pinball_loss(ROWS["amount"][600:], LOGITS[600:], alpha=0.9)
    assert next(iter(found.items())) == ("quantile_loss", pytest.approx(expected, rel=1e-5))


LENIENT = FEATURES | {name: tf.io.VarLenFeature(tf.float32) for name in ("age", "height", "size")}


@pytest.mark.parametrize(
    ("signatures", "config", "message"),
    [
        (from_examples(logits, LENIENT), {}, "takes 'age', 'height', 'size', which the eval examples do not have"),
        (from_examples(logits), {}, "set `logits` to true"),
        (from_examples(lambda rows: logits(rows) * [1, 1, 1]), {}, "3 values a row, and 'y' has 2 classes"),
        (from_examples(lambda rows: {"a": logits(rows), "b": logits(rows)}), {}, "Set `output`"),
        (from_examples(logits), {"classes": ["yes", "No"]}, "holds 'no', which `classes` does not list"),
        (from_examples(logits), {"label": "z"}, "no feature 'z'"),
        ({"other": BY_NAME}, {}, "no signature `serving_default`; it has other"),
    ],
)
def test_what_cannot_be_judged_is_named(table, signatures, config, message):
    with pytest.raises(InputError, match=message):
        measured(table, signatures, {"label": "y"} | config)


def test_a_champion_that_cannot_be_scored_stops_the_blessing(table):
    champion = table.model(from_examples(logits, LENIENT))
    config = {"label": "y", "logits": True}
    verdict = decide(Evidence(table.evaluate(table.model(from_examples(logits)), config, baseline_model=champion)[1]))
    assert not verdict.passed and "'age', 'height', 'size'" in verdict.reasons()[0]


def test_a_row_that_the_model_cannot_answer_gets_no_answer_and_a_warning(tmp_path, caplog):
    pipeline = Pipeline(tmp_path)
    pipeline.night(pipeline.model({"serving_default": BY_NAME}), {"label": "y"})
    model = refit_pipelines.load("mine", root=tmp_path / "registry")
    sound, gap = model.predict([{"x": 3, "shop": 1}, {"x": None, "shop": 1}])
    assert (sound["prediction"], gap) == ("yes", {"prediction": None, "p_no": None, "p_yes": None})
    assert "They have gaps in 'x'" in caplog.text


def test_a_recommenders_list_is_judged_without_what_the_user_had(tmp_path):
    users = np.tile(np.arange(60), 2)
    log = pd.DataFrame({"user": users, "item": [f"i{2 * user + (place >= 60)}" for place, user in enumerate(users)]})

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64, "user"), tf.TensorSpec([], tf.int32, "top")])
    def recommend(user, top):
        """The item that the user had, a wrong one twice, and then the one in eval."""
        numbers = 2 * user[:, None] + tf.pad(tf.constant([0, 2, 2, 1], tf.int64), [[0, top - 4]], constant_values=2)
        return {"column": "i" + tf.strings.as_string(numbers)}

    pipeline, config = Pipeline(tmp_path, log), {"kind": "wals", "row": "user", "column": "item"}
    record = pipeline.night(pipeline.model({"recommend": recommend}), config)
    assert record["metrics"]["ndcg_at_10"] == pytest.approx(1 / np.log2(3))
    answers = refit_pipelines.load("mine", root=tmp_path / "registry").predict({"user": 5}, top=4)
    assert [line["column"] for line in answers] == ["i10", "i12", "i11"]


def test_ratings_are_judged_by_their_error(tmp_path):
    log = pd.DataFrame({"user": RANDOM.choice(list("abcdefghij"), 400), "item": RANDOM.integers(1, 30, 400)})
    specs = [tf.TensorSpec([None], tf.string, "row"), tf.TensorSpec([None], tf.int64, "column")]
    score = tf.function(lambda row, column: {"score": tf.cast(column, tf.float32) + 0.5}, input_signature=specs)
    config = {"kind": "wals", "row": "user", "column": "item", "value": "stars", "explicit": True}
    assert measured(Pipeline(tmp_path, log.assign(stars=log["item"] * 1.0)), {"score": score}, config)["rmse"] == 0.5


def test_the_registry_takes_them_and_the_commands_take_its_name(tmp_path):
    @functools.cache
    def sloped(slope):
        return pipeline.model(from_examples(lambda rows: tf.sigmoid(logits(rows, slope))))

    pipeline, root = Pipeline(tmp_path), ("--root", tmp_path / "registry")
    nights = [pipeline.night(sloped(slope), {"label": "y"}) for slope in (0.8, 0.3, 2.0)]
    nights.append(pipeline.night(sloped(1.9), {"label": "y"}, compared=False))
    assert [night["status"] for night in nights] == ["promoted", "rejected", "promoted", "rejected"]
    assert "not compared with version 3" in nights[3]["reasons"][0]
    assert (
        "significantly worse" in (tmp_path / refit("report", "mine", *root, "--version", 2).stdout.strip()).read_text()
    )

    assert pipeline.night(sloped(2.0), {"label": "y"})["version"] == 3

    refit("rollback", "mine", *root)
    refit("verify", "mine", *root)
    assert "rolled back" in pipeline.night(sloped(2.0), {"label": "y"})["reasons"][0]
    ROWS[:9].to_csv(tmp_path / "new.csv", index=False)
    answers = refit("predict", "mine", *root, "--input", tmp_path / "new.csv").rows
    assert [float(row["p_yes"]) for row in answers] == pytest.approx(expit(LOGITS - 1.2 * ROWS["x"])[:9], abs=1e-6)
    assert refit("evaluate", "mine", *root, "--input", tmp_path / "new.csv", "--json").json[0]["version"] == 1
    assert "Cannot read the job file" in refit("run", "mine", *root, code=2).stderr
