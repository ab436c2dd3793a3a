"""Fraud, demand and a custom quantile through the command line, and through every way of serving."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from pytest import approx
from scipy.special import expit
from sklearn import metrics

from refit_components.kinds.gbdt.config import ENSEMBLE_FOLDER
from refit_components.stored_model import StoredModel
from refit_models.gbdt import Ensemble
from tests.cli import refit, write_job
from tests.serving.clients import ask, served
from tests.serving.onnx_runtime import assert_onnx_matches

pytestmark = [pytest.mark.pipeline, pytest.mark.slow]
QUICK = {"kind": "gbdt", "trees": 60, "max_depth": 3, "learning_rate": 0.3}
FILLERS = ["Please", "the", "order", "today", "card", "gift", "é", "東京"]


def payments(rows, seed):
    """`gift card` marks fraud, and `card gift` does not."""
    random = np.random.default_rng(seed)
    notes = [" ".join(random.choice(FILLERS, 6)) + "!" for _ in range(rows)]
    amount = random.normal(size=rows).round(3)
    is_fraud = random.logistic(size=rows) < 5 * np.char.count(notes, "gift card") + 1.5 * amount - 4
    notes = np.where(random.random(rows) < 0.05, "N/A", notes)
    return pd.DataFrame({"note": notes, "amount": amount, "label": np.where(is_fraud, "fraud", "legit")})


@pytest.fixture(scope="module")
def fraud(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fraud")
    payments(5000, 0).to_csv(folder / "payments.csv", index=False)
    (new := payments(4000, 1)).to_csv(folder / "new.csv", index=False)
    model = QUICK | {"label": "label", "positive": "fraud", "threshold": {"precision": 0.85}}
    data = {"train": "payments.csv", "types": {"note": "text"}, "missing": "N/A"}
    job = write_job(folder, data=data, model=model | {"monotone": {"amount": "increasing"}}, final_fit=True)
    record = refit("run", job, "--json").json
    result = refit("predict", job, "--input", folder / "new.csv", "--shap", "--leaves")
    answers = pd.DataFrame(result.rows).apply(pd.to_numeric, errors="ignore")
    return SimpleNamespace(job=job, record=record, new=new, answers=answers, messages=result.stderr)


def test_the_positive_class_is_named_and_its_goal_is_met(fraud):
    assert (fraud.record["status"], fraud.record["final_fit"]) == ("promoted", True)
    threshold, flagged = fraud.record["chosen"]["threshold"], fraud.answers.prediction == "fraud"
    assert fraud.record["facts"] == {"positive_class": "fraud", "threshold": approx(threshold, abs=1e-4)}
    assert flagged.equals(fraud.answers.p_fraud > threshold)
    assert metrics.precision_score(fraud.new.label == "fraud", flagged) == approx(0.85, abs=0.07)
    report = Path(fraud.record["report"]).read_text()
    assert all(title in report for title in ("Precision and recall", "Calibration", "Thresholds", "positive class"))
    other_goal = ("--set", "model.threshold={recall: 0.5}")
    assert (
        "give a number"
        in refit("predict", fraud.job, "--input", fraud.job.with_name("new.csv"), *other_goal, code=2).stderr
    )


def test_word_pairs_are_read_alike_by_every_door(fraud):
    notes = ["a GIFT, card", "a card gift", "N/A", "", "never seen"]
    signatures = StoredModel(fraud.record["saved_model"]).module.signatures
    found = signatures["from_columns"](note=tf.constant(notes), amount=tf.zeros(5))["logistic"].numpy()[:, 0]
    assert found[0] > 0.5 > 0.1 > found[1]
    assert found[2] == found[3] == found[4]
    example = tf.train.Example()
    example.features.feature["note"].bytes_list.value.append(notes[0].encode())
    example.features.feature["amount"].float_list.value.append(0)
    assert signatures["serving_default"](examples=tf.constant([example.SerializeToString()]))["logistic"] == found[0]
    with served(fraud.job) as client:
        answers = ask(client, [*({"note": note, "amount": 0} for note in notes), {"amount": 0}])["answers"]
    assert [answer["p_fraud"] for answer in answers] == approx([*found, found[3]])
    assert "new to the model" not in fraud.messages
    assert (
        "running text into terms: 'note'"
        in refit("export", fraud.job, "--format", "onnx", "--output", fraud.job.with_name("x"), code=2).stderr
    )


def test_a_setting_that_only_training_reads_gets_a_warning_in_predict(fraud):
    job = fraud.job
    asked = "predict", job, "--input", job.with_name("new.csv"), "--set", "model.threshold=0.3", "--set", "model.l2=7"
    assert "Warning: model.l2: only training reads this" in refit(*asked).stderr


def test_a_constraint_speaks_of_the_positive_class(fraud):
    signature = StoredModel(fraud.record["saved_model"]).module.signatures["from_columns"]
    steps = np.diff(
        signature(note=tf.constant(["gift card"] * 200), amount=tf.linspace(-3.0, 3, 200))["logistic"][:, 0]
    )
    assert steps.min() >= 0
    assert steps.sum() > 0.3


def test_shapley_values_leaves_and_summaries(fraud):
    answers, model = fraud.answers, StoredModel(fraud.record["saved_model"])
    total = answers.baseline + answers.contribution_note + answers.contribution_amount
    assert expit(total.to_numpy()) == approx(answers.p_fraud.to_numpy(), abs=1e-5)
    forest = Ensemble.load(model.assets / ENSEMBLE_FOLDER).forest
    leaves = answers.filter(like="leaf_").to_numpy() + forest.roots
    assert np.ptp(forest.values[leaves, 0].sum(1) + answers.raw_score.to_numpy()) < 1e-4
    (events,) = (model.path.parent / "training").glob("events.out.tfevents.*")
    tags = {value.tag for event in tf.compat.v1.train.summary_iterator(str(events)) for value in event.summary.value}
    assert tags == {"train/loss", "validation/loss"}


def sales(rows, seed):
    random = np.random.default_rng(seed)
    price, shop = random.uniform(0, 1, rows).round(3), random.choice(list("abc"), rows)
    return pd.DataFrame({"price": price, "shop": shop, "sold": random.poisson(np.exp(1 - 2 * price + (shop == "a")))})


def ninetieth(labels, raw):
    return np.where(raw >= labels, 0.1, -0.9), np.ones_like(raw)


@pytest.fixture(scope="module")
def demand(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demand")
    (train := sales(3000, 0)).to_csv(folder / "train.csv", index=False)
    (held := sales(1000, 1)).to_csv(folder / "eval.csv", index=False)
    data, model = {"train": "train.csv", "eval": "eval.csv"}, QUICK | {"label": "sold", "warm_start": True}
    job = write_job(folder, data=data, model=model | {"loss": "poisson"}, gate={"poisson_deviance": {"max": 2}})

    def night(*settings):
        record = refit("run", job, "--json", *(part for one in settings for part in ("--set", one))).json
        rows = refit("predict", job, "--input", folder / "eval.csv", "--version", record["version"]).rows
        return SimpleNamespace(record=record, predictions=pd.DataFrame(rows).prediction.astype(float))

    counts = night()
    assert_onnx_matches(job, held, folder)
    write_job(folder, data=data, model=model | {"loss_derivatives": f"{__name__}:ninetieth"})
    custom = night()
    # A few steps from zero leave it near the median, which suits RMSE better than the 90th percentile does.
    cut_short = ("center_bias=false", "trees=12", "learning_rate=0.4", "early_stopping=false", "warm_start=false")
    low = night(*(f"model.{setting}" for setting in cut_short))
    compared = refit("evaluate", job, "--input", folder / "eval.csv", "--version", 1, "--version", 2)
    assert "version 1 of the mean of 'sold'; version 2 of the optimum of" in compared.stderr
    return SimpleNamespace(train=train, held=held, counts=counts, custom=custom, low=low)


def test_counts_are_served_and_judged_on_their_own_scale(demand):
    record, sold = demand.counts.record, demand.held.sold
    deviance = metrics.mean_poisson_deviance(sold, demand.counts.predictions)
    assert record["metrics"]["poisson_deviance"] == approx(deviance, rel=1e-5)
    assert deviance < 1.25
    baseline = metrics.mean_poisson_deviance(sold, np.full(1000, demand.train.sold.mean()))
    assert f"against {baseline:.4g} for the mean" in record["reasons"][0]


def test_a_custom_quantile_loss_is_judged_by_itself(demand):
    custom, low = demand.custom.record, demand.low.record
    pinball = metrics.mean_pinball_loss(demand.held.sold, demand.custom.predictions, alpha=0.9)
    assert (custom["status"], custom["metrics"]["custom_loss"]) == ("promoted", approx(pinball, rel=1e-4))
    assert any("The output changes meaning" in reason for reason in custom["reasons"])
    assert any("No warm start: model.loss" in warning for warning in custom["warnings"])
    assert low["metrics"]["rmse"] < custom["metrics"]["rmse"]
    assert low["status"] == "rejected"
    assert low["reasons"][0].startswith(("custom_loss", "On the champion's reference rows, custom_loss"))
