"""Jobs with logs, from the first night to every way of serving."""

import io
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import refit_pipelines
from refit_components.data.examples import ExampleSet
from tests.cli import keeping_artifacts, refit, write_job
from tests.events.shop import DAY, START, orders
from tests.pipeline.served import serve
from tests.serving.clients import ask, served

pytestmark = pytest.mark.pipeline
LOG = {"path": "orders.csv", "key": "customer", "time": "at"}
MADE = {"events": {"orders": LOG}, "train": {"predict": "orders", "within": "14d"}}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder, log = tmp_path_factory.mktemp("shop"), orders(1500)
    log.to_csv(folder / "orders.csv", index=False)
    job = write_job(folder, data=MADE, model={"kind": "gbdt", "trees": 40})
    first = refit("run", job, "--as-of", "2024-03-31", "--json").json
    with keeping_artifacts():
        second = refit("run", job, "--as-of", "2024-04-14", "--json", "--force").json
    (examples,) = folder.glob(".refit/job/work/run-*/artifacts/ExampleGen/examples/*")
    spec = ExampleSet(examples).spec
    judged = pd.concat(table.to_pandas() for table in ExampleSet(examples).tables("eval", spec.columns))
    return SimpleNamespace(folder=folder, job=job, log=log, first=first, second=second, judged=judged)


def table_of(*arguments):
    return pd.read_csv(io.StringIO(refit(*arguments).stdout))


def test_a_clean_log_gives_a_model_with_no_warning_and_then_a_score_in_service(shop):
    assert (shop.first["status"], shop.first["warnings"]) == ("promoted", [])
    assert shop.first["metrics"]["auc"] > 0.7
    assert refit("history", shop.job, "--json").json[0]["live"]["rows"] == len(shop.judged)


def test_serving_computes_the_features_that_training_had(shop):
    refit("features", shop.job, "--as-of", "2024-03-31", "--version", 2, "--output", shop.folder / "features.parquet")
    written, names = pd.read_parquet(shop.folder / "features.parquet"), list(shop.judged.filter(like="orders_"))
    names.remove("orders_next_14d")
    assert (
        len(names) > 40 and written[names].astype(str).values.tolist() == shop.judged[names].astype(str).values.tolist()
    )


def test_every_way_of_serving_gives_one_answer(shop):
    everyone = table_of("predict", shop.job, "--as-of", "2024-04-20")
    assert list(everyone.customer) == sorted(set(shop.log[shop.log["at"] < "2024-04-21"].customer))
    rows, model = (
        everyone[["customer"]].assign(at="2024-04-21"),
        refit_pipelines.load("job", root=shop.folder / ".refit"),
    )
    rows.to_csv(shop.folder / "asked.csv", index=False)
    refit("features", shop.job, "--input", shop.folder / "asked.csv", "--output", shop.folder / "asked.parquet")
    with served(shop.job, request_log=str(shop.folder / "requests")) as client:
        over_http = pd.DataFrame(ask(client, rows.to_dict("records"))["answers"])
    answers = [
        table_of("predict", shop.job, "--input", shop.folder / "asked.csv"),
        model.predict(rows),
        pd.DataFrame([model.predict(row)[0] for row in rows[:20].to_dict("records")]),
        over_http,
    ]
    for answer in answers:
        np.testing.assert_allclose(answer.p_1, everyone.p_1[: len(answer)], atol=1e-6)
    assert list(pd.read_parquet(shop.folder / "requests").customer) == list(rows.customer)
    assert "contribution_orders_days_since_last" in model.explain(rows[:1])
    saved_model = refit("history", shop.job, "--json").json[model.version - 1]["saved_model"]
    for outputs in serve(saved_model, pd.read_parquet(shop.folder / "asked.parquet").iloc[:, 2:]).values():
        np.testing.assert_allclose(outputs["logistic"], everyone.p_1, atol=1e-5)


def test_a_loaded_model_follows_its_log_and_says_when_it_has_stopped(shop, tmp_path, caplog):
    shop.log.to_csv(tmp_path / "orders.csv", index=False)
    job = write_job(tmp_path, data=MADE, model={"kind": "gbdt"})
    model = refit_pipelines.load(job, root=shop.folder / ".refit")
    (stranger,) = model.predict({"customer": "new", "at": "2024-04-29"})
    assert "stopped arriving" not in caplog.text
    assert model.predict({"customer": "new"}) == model.predict(pd.DataFrame({"customer": [None]})).to_dict("records")
    assert model.predict({"customer": "new"}) == [stranger] and "orders may have stopped arriving" in caplog.text
    busy = shop.log[shop.log.customer == shop.log.customer.mode()[0]].assign(customer="new")
    pd.concat([shop.log, busy]).to_csv(tmp_path / "orders.csv", index=False)
    (regular,) = model.predict({"customer": "new", "at": "2024-04-29"})
    assert regular["p_1"] > stranger["p_1"] + 0.2
    model.predict(pd.DataFrame({"customer": range(100), "at": "2024-04-29"}))
    assert "no event for the last 100 rows" in caplog.text and "has lost" not in caplog.text
    shop.log[shop.log["at"] > "2024-04-01"].to_csv(tmp_path / "orders.csv", index=False)
    (regular,) = model.predict({"customer": "new", "at": "2024-04-29"})
    assert "has lost its first 91 days" in caplog.text
    (tmp_path / "orders.csv").write_text("customer,at\nnew,soon\n")
    assert model.predict({"customer": "new", "at": "2024-04-29"}) == [regular] and "stays as it was" in caplog.text
    for row, message in (
        ({"at": "2024-04-29"}, "lacks the field 'customer'"),
        ({"customer": 1, "at": "x"}, "clear date"),
    ):
        with pytest.raises(refit_pipelines.InputError, match=message):
            model.predict(row)


def test_a_log_that_has_stopped_is_a_finding(shop):
    result = refit("run", shop.job, "--as-of", "2024-06-01", "--no-promote", "--set", "checks.fail_on=stale", code=2)
    assert "The log orders may have stopped arriving: its last event is 33 days old" in result.stderr


def test_a_labelled_file_is_scored_with_the_features_of_its_own_time(shop):
    rows = table_of("predict", shop.job, "--as-of", "2024-04-14", "--version", 1).assign(at="2024-04-15")
    buyers = shop.log[shop.log["at"].between("2024-04-15", "2024-04-29")].customer
    rows = rows.assign(orders_next_14d=(bought := rows.customer.isin(buyers)).astype(int))
    rows[["customer", "at", "orders_next_14d"]].to_csv(shop.folder / "later.csv", index=False)
    result = refit("evaluate", shop.job, "--input", shop.folder / "later.csv", "--version", 1)
    assert f"{-np.log(np.where(bought, rows.p_1, rows.p_0)).mean():.4f}" in result.stdout


@pytest.mark.slow
def test_a_backtest_scores_each_night_on_the_cutoff_at_its_end(shop):
    nights = refit("backtest", shop.job, "--from", "2024-03-31", "--every", "14d", "--json").json
    assert [night["date"] for night in nights] == ["2024-03-31", "2024-04-14"]
    live = refit("history", shop.job, "--json").json[0]["live"]
    assert nights[0]["served"]["log_loss"] == pytest.approx(live["log_loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        pytest.param({"kind": "embedding"}, ["--runner", "beam"], marks=pytest.mark.slow),
        pytest.param({"kind": "keras", "build": "taxi_model:build", "epochs": 10}, [], marks=pytest.mark.slow),
        pytest.param(
            {"kind": "embedding"}, ["--runner", "beam", "--workers", 2], marks=[pytest.mark.slow, pytest.mark.workers]
        ),
    ],
    ids=["embedding", "keras", "workers"],
)
def test_rows_of_ones_own_with_two_logs_for_any_kind(tmp_path, model, options):
    log, random = orders(), np.random.default_rng(0)
    loans = pd.DataFrame(
        {"customer": [f"c{one}" for one in random.integers(0, 300, 3000)], "size": random.random(3000)}
    )
    loans["when"] = START + pd.to_timedelta(random.integers(30, 120, 3000), "D")
    lately = [log["at"][log.customer == key].between(time - 30 * DAY, time).sum() for key, _, time in loans.values]
    loans.assign(repaid=np.array(lately) > 2).to_csv(tmp_path / "loans.csv", index=False)
    log.to_csv(tmp_path / "orders.csv", index=False)
    shutil.copy(Path(__file__).parents[2] / "pipelines/examples/taxi_model.py", tmp_path)
    events = {"orders": LOG, "calls": LOG | {"where": "channel == 'phone'"}}
    data = {"train": "loans.csv", "time": "when", "holdout": "14d", "events": events}
    job = write_job(tmp_path, data=data, model={"label": "repaid", **model}, final_fit=False)
    assert refit("run", job, "--json", *options).json["metrics"]["auc"] > 0.9
    assert len(refit("predict", job, "--input", tmp_path / "loans.csv", *options[2:]).rows) == 3000
    assert "also reads 'size'" in refit("predict", job, code=2).stderr
