"""The kind through the command line: a first version, a warm one on renumbered ids, and one that must start cold."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from pytest import approx
from scipy.special import expit

from refit_components.kinds.gbdt.config import ENSEMBLE_FOLDER
from refit_components.stored_model import StoredModel
from refit_models.gbdt import Ensemble
from tests.cli import refit, write_job

pytestmark = [pytest.mark.pipeline, pytest.mark.slow]


def write_day(path, rows, seed, cities):
    random = np.random.default_rng(seed)
    city, age = random.choice(cities, rows), random.integers(18, 80, rows)
    debt = np.where(random.random(rows) < 0.3, np.nan, random.integers(0, 3, rows))
    tags = ["|".join(random.choice(list("abcd"), random.integers(0, 3))) for _ in range(rows)]
    hours = random.uniform(0, 4, rows).round(1)
    logit = 3 * (city == "Oslo") + (age - 50) / 10 + 2 * np.isnan(debt) - 2 * np.char.count(tags, "a") + hours - 3
    columns = {"city": city, "age": age, "debt": debt, "tags": tags, "topics": [f"sport:{h}|news:1" for h in hours]}
    label = np.where(random.logistic(size=rows) < logit, "buys", "leaves")
    pd.DataFrame({**columns, "constant": 1, "label": label}).to_csv(path, index=False)


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gbdt")
    write_day(folder / "day-1.csv", 2000, 1, ["Lima", "Oslo", "Oslo", "Pune"])
    write_day(folder / "new.csv", 200, 3, ["Lima", "Oslo", "Rome"])
    data = {"train": "day-{SPAN}.csv", "types": {"tags": {"list": "|"}, "topics": {"weighted": "|"}}}
    model = {
        "kind": "gbdt",
        "label": "label",
        "positive": "buys",
        "warm_start": True,
        "trees": 40,
        "learning_rate": 0.2,
    }
    job = write_job(folder, data=data, model=model)
    first = refit("run", job, "--json").json
    explained = pd.DataFrame(refit("predict", job, "--input", folder / "new.csv", "--explain").rows)
    write_day(folder / "day-2.csv", 4000, 2, ["Accra", "Pune"])  # both now outnumber Oslo
    warm = refit("run", job, "--json", "--set", "model.trees=1", "--set", "model.early_stopping=false").json
    cold = refit(
        "run",
        job,
        "--json",
        "--set",
        "model.trees=1",
        "--set",
        "model.exclude=[city]",
        "--set",
        "model.leaf_indices=true",
    ).json
    return SimpleNamespace(first=first, explained=explained, warm=warm, cold=cold)


def ensemble(record):
    return Ensemble.load(StoredModel(record["saved_model"]).assets / ENSEMBLE_FOLDER)


def test_the_first_version_learns_from_every_kind_of_slot(versions):
    assert versions.first["status"] == "promoted"
    assert versions.first["metrics"]["auc"] > 0.85
    assert set(ensemble(versions.first).used_slots) == {"city", "age", "debt", "tags", "topics"}
    report = Path(versions.first["report"]).read_text()
    assert "Learning curve" in report
    assert "Feature importance" in report


def test_contributions_sum_to_the_log_odds_that_the_saved_model_gives(versions):
    table = versions.explained.drop(columns="prediction").astype(float)
    total = table.baseline + table.filter(like="contribution_").sum(axis=1)
    assert total.to_numpy() == approx(table.raw_score.to_numpy(), abs=1e-5)
    assert expit(total.to_numpy()) == approx(table.p_buys.to_numpy(), abs=1e-5)
    assert (table.contribution_constant == 0).all()


def test_a_warm_start_keeps_what_the_champion_knew_under_new_ids(versions):
    before, after = (
        StoredModel(record["saved_model"]).vocabularies["city"] for record in (versions.first, versions.warm)
    )
    assert before.to_pylist().index("Oslo") != after.to_pylist().index("Oslo")
    assert versions.warm["parent"] == 1
    assert ensemble(versions.warm).rounds == ensemble(versions.first).rounds + 1
    assert versions.warm["metrics"]["auc"] > 0.85


def test_without_a_column_that_the_champion_uses_it_starts_cold(versions):
    assert not versions.cold.get("parent")
    assert any("No warm start" in warning and "'city'" in warning for warning in versions.cold["warnings"])


def test_leaf_indices_are_an_output_on_request(versions):
    signature = StoredModel(versions.cold["saved_model"]).module.signatures["serving_default"]
    leaves, model = signature(examples=tf.constant([b""]))["leaves"].numpy(), ensemble(versions.cold)
    assert leaves.shape == (1, model.finalized_trees)
    assert not model.forest.is_split[leaves + model.forest.roots].any()


def test_a_warning_of_the_learner_reaches_the_record(tmp_path):
    x = np.arange(200) / 7
    pd.DataFrame({"x": x, "label": np.sin(x), "weight": 1e-6}).to_csv(tmp_path / "rows.csv", index=False)
    model = {"kind": "gbdt", "label": "label", "weight": "weight", "trees": 2, "min_child_weight": 1}
    record = refit("run", write_job(tmp_path, data={"train": "rows.csv"}, model=model), "--json").json
    assert any("weights are tiny" in warning for warning in record["warnings"])
