"""A job's first nights, run once and looked at from several sides."""

import json
import sqlite3
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import refit_pipelines
from tests.cli import keeping_artifacts, refit, write_job
from tests.pipeline.served import serve
from tests.pipeline.shop import TYPES, orders

pytestmark = pytest.mark.pipeline


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    holdout = orders(1500, 0)
    holdout.loc[0, "returned"] = "maybe"
    holdout.to_csv(folder / "holdout.csv", index=False)
    job = write_job(
        folder,
        data={"train": "day-{SPAN}.csv", "window": 1, "eval": "holdout.csv", "missing": ["?"], "types": TYPES},
        model={"kind": "gbdt", "label": "returned", "exclude": ["order"], "trees": 60, "learning_rate": 0.2},
        slices=["Region"],
    )
    seen = SimpleNamespace(folder=folder, job=job, holdout=holdout)

    orders(4000, 1).to_csv(folder / "day-1.csv", index=False)
    with keeping_artifacts():
        seen.first = refit("run", job)
    (database,) = folder.rglob("metadata.sqlite")
    seen.executions = sqlite3.connect(database).execute("select count(*) from Execution").fetchone()[0]
    (folder / "day-1.csv").touch()
    seen.again = refit("run", job, "--json", "--set", "schedule=0 3 * * *")

    # Half a file, with a new category, many gaps and prices in cents, trained without its best columns.
    odd = orders(1500, 2).assign(discount=np.nan).replace({"south": "west"})
    odd.assign(**{"unit price": odd["unit price"] * 100}).to_csv(folder / "day-2.csv", index=False)
    weaker = ("--json", "--fail-on-reject", "--set", "model.exclude=[order, tags]", "--set", "checks.fail_on=row_count")
    seen.weaker = refit("run", job, "--runner", "beam", *weaker, code=3)
    seen.weaker_again = refit("run", job, *weaker, code=3)

    orders(4000, 3).drop(columns="discount").to_csv(folder / "day-3.csv", index=False)
    seen.broken = refit("run", job, "--runner", "beam", "--json", code=2)
    seen.history = refit("history", job, "--json").json
    seen.predicted = pd.DataFrame(refit("predict", job, "--input", folder / "holdout.csv", "--keep", "Order").rows)
    return seen


def test_a_person_sees_steps_metrics_and_the_verdict_and_no_library_output(nights):
    lines = nights.first.stderr.splitlines()
    assert all(line.startswith(("✓", "Warning: ")) for line in lines), lines
    assert sum(line.startswith("✓") for line in lines) == 11
    for expected in ("log_loss", "95% interval", "Region = north", "job version 1 promoted"):
        assert expected in nights.first.stdout


def test_every_step_is_in_ml_metadata(nights):
    assert nights.executions == 10


def test_nothing_changed(nights):
    assert nights.again.json == {**nights.history[0], "status": "unchanged", "verdict": "promoted", "live": None}
    assert (nights.weaker_again.json["status"], nights.weaker_again.json["verdict"]) == ("unchanged", "rejected")


def test_a_worse_model_is_rejected_even_though_it_drops_a_column_of_the_champion(nights):
    record = nights.weaker.json
    assert (record["version"], record["status"]) == (2, "rejected")
    assert "half-written" in record["reasons"][0]
    loss = nights.history[0]["metrics"]["log_loss"]
    assert f"the champion's {loss:.4g}: significantly worse" in " ".join(record["reasons"])
    assert [version["champion"] for version in nights.history] == [True, False]
    assert [path.name for path in (nights.folder / ".refit/job/serving").iterdir()] == ["1"]


def test_changes_in_the_data_are_warnings(nights):
    warnings = "\n".join(nights.weaker.json["warnings"])
    for expected in ("'unit price' has drifted", "never saw: west", "'discount' is missing in 100%", "has 1,500 rows"):
        assert expected in warnings
    assert "'size'" not in warnings


def test_a_lost_column_stops_the_run(nights):
    message = nights.broken.stderr.splitlines()[-1]
    assert message.endswith("accept the change by adding it to model.exclude.")
    assert "day-3.csv lacks the column 'discount'" in message
    assert nights.broken.stdout == ""


def test_a_class_that_only_eval_has_gives_a_finite_loss_and_a_warning(nights):
    assert "'maybe' in eval but not in training" in nights.first.stderr
    assert nights.history[0]["metrics"]["log_loss"] < 0.6


def test_the_metrics_are_those_of_the_predictions(nights):
    predicted, holdout = nights.predicted, nights.holdout
    assert list(predicted) == ["Order", "prediction", "p_no", "p_yes"]
    assert predicted["Order"].tolist() == holdout["Order"].tolist()
    record, scores = nights.history[0], predicted["p_yes"].astype(float)
    assert record["metrics"]["accuracy"] == pytest.approx((predicted["prediction"] == holdout["returned"]).mean())
    assert record["metrics"]["auc"] == pytest.approx(
        metrics.roc_auc_score(holdout["returned"] == "yes", scores), abs=1e-5
    )

    stored = json.loads((Path(record["saved_model"]).parent / "evaluation/evaluation.json").read_text())
    (part,) = (part for part in stored["measurements"]["slices"] if part["value"] == "(missing)")
    rows = holdout["Region"] == "?"
    estimate = part["estimates"]["candidate"]["accuracy"]
    assert estimate["value"] == pytest.approx((predicted["prediction"] == holdout["returned"])[rows].mean())
    assert estimate["low"] < estimate["value"] < estimate["high"]


def test_plain_tensorflow_gives_the_same_from_raw_values(nights):
    raw = nights.holdout.drop(columns=["Order", "returned"])
    raw = raw.assign(size=[list(map(float, cell.split())) for cell in raw["size"]], placed=raw["placed"].astype(str))
    for outputs in serve(nights.folder / ".refit/job/serving/1", raw).values():
        np.testing.assert_allclose(outputs["logistic"], nights.predicted["p_yes"].astype(float), atol=1e-6)


def test_an_unused_feature_is_not_parsed_or_looked_up(nights):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    graph = SavedModel.FromString(Path(nights.history[0]["saved_model"], "saved_model.pb").read_bytes())
    definition = graph.meta_graphs[0].graph_def
    nodes = [*definition.node, *(node for function in definition.library.function for node in function.node_def)]
    constants = {text for node in nodes if node.op == "Const" for text in node.attr["value"].tensor.string_val}
    assert {b"Region", b"north"} <= constants
    assert not {b"noise", b"same"} & constants


def test_a_row_gets_the_same_answer_however_it_is_saved(nights):
    rows = nights.holdout[:20].drop(columns="returned")
    rows = rows.assign(Region=rows["Region"].str.upper())[rows.columns[::-1]].rename(columns=str.upper)
    text = rows.to_csv(index=False, sep=";", date_format="%d.%m.%Y %H:%M", decimal=",")
    (nights.folder / "saved.csv").write_text("\ufeffOrders\n\n" + text, newline="\r\n")
    answers = refit("predict", nights.job, "--input", nights.folder / "saved.csv").rows
    assert [row["p_yes"] for row in answers] == nights.predicted["p_yes"][:20].tolist()


def test_any_feature_may_be_missing_or_unseen(nights):
    rows = nights.holdout[:2].assign(Region="mars", tags="z", topics="", size="", placed="", **{"unit price": ""})
    rows.to_csv(nights.folder / "gaps.csv", index=False)
    for row in refit("predict", nights.job, "--input", nights.folder / "gaps.csv", "--version", 2).rows:
        assert float(row["p_no"]) + float(row["p_yes"]) == pytest.approx(1)
    rows.drop(columns="tags").to_csv(nights.folder / "gaps.csv", index=False)
    assert "no column 'tags'" in refit("predict", nights.job, "--input", nights.folder / "gaps.csv", code=2).stderr


def test_today_s_markers_and_a_threshold_apply_to_predictions(nights):
    nights.holdout[:50].assign(noise="n/a", discount="none given").to_csv(nights.folder / "marked.csv", index=False)
    arguments = ("predict", nights.job, "--input", nights.folder / "marked.csv")
    assert "line 2: column 'discount' holds 'none given'" in refit(*arguments, code=2).stderr
    rows = refit(*arguments, "--set", "data.missing=none given", "--set", "model.threshold=0.9").rows
    assert [row["prediction"] == "yes" for row in rows] == [float(row["p_yes"]) > 0.9 for row in rows]
    assert any(0.5 < float(row["p_yes"]) < 0.9 for row in rows)


def test_from_python(nights):
    record = refit_pipelines.run(
        nights.job,
        overrides={"data.train": "day-1.csv", "data.window": None, "model.positive": "no", "model.threshold": 0.9},
        root=nights.folder / "other",
    )
    model = refit_pipelines.load(nights.job, root=nights.folder / "other")
    answers = model.predict(nights.holdout[5:500])
    assert answers.index.equals(nights.holdout.index[5:500])
    np.testing.assert_allclose(answers["p_yes"], nights.predicted["p_yes"][5:500].astype(float), atol=1e-6)
    assert ((answers["prediction"] == "no") == (answers["p_no"] > 0.9)).all()
    assert record["metrics"]["precision"] > 0.85 > record["metrics"]["recall"]


def test_a_gate_on_a_metric_that_the_task_lacks_stops_before_training(nights):
    result = refit("run", nights.job, "--as-of", 1, "--set", "gate.rmse.max=1", code=2)
    assert "gate.rmse: a binary model has no such metric" in result.stderr
    assert "✓ Train" not in result.stderr


def test_with_no_champion_a_span_with_inverted_labels_is_stopped_though_it_spoils_eval_too(tmp_path):
    days = [orders(3000, seed)[["unit price", "discount", "Region", "returned"]] for seed in range(3)]
    days[2] = days[2].replace({"returned": {"yes": "no", "no": "yes"}})
    for number, day in enumerate(days):
        day.to_csv(tmp_path / f"day-{number}.csv", index=False)
    job = write_job(tmp_path, data={"train": "day-{SPAN}.csv"}, model={"kind": "gbdt", "label": "returned"})
    record = refit("run", job, "--json").json
    assert (record["status"], len(record["reasons"])) == ("rejected", 1)
    assert record["reasons"][0].startswith("On the newest span alone")
