"""Three nights, a rollback and an outage, against a real `mlflow server`."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

import refit_pipelines
from tests.cli import refit
from tests.ecosystem import TOOLS
from tests.nights.story import Story, inverted, table

pytestmark = pytest.mark.ecosystem


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as one:
        return one.getsockname()[1]


@contextlib.contextmanager
def listening(folder, port, program, *arguments):
    command = [program, *arguments, "--host", "127.0.0.1", "--port", str(port)]
    variables = {"PATH": f"{program.parent}:{os.environ['PATH']}", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    with (
        subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        try:
            while True:
                assert server.poll() is None
                with contextlib.suppress(httpx.TransportError):
                    client.get("/health")
                    break
                time.sleep(0.3)
            yield client
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def day(seed, rows=3000):
    rows = table(seed, rows)
    return rows.assign(colour=rows.colour.replace({"red": "2.50", "green": "2.5"}))


def test_the_alias_follows_the_log_and_the_served_model_gives_refits_answers(tmp_path, monkeypatch):
    from mlflow import MlflowClient

    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def server():
        store = "--backend-store-uri", "sqlite:///mlflow.db", "--workers", "1"
        return listening(tmp_path, port, TOOLS / "mlflow/bin/mlflow", "server", *store)

    def champion():
        return int(MlflowClient().get_model_version_by_alias("churn", "champion").tags["refit.version"])

    with server():
        data = {"train": "day-{SPAN}.csv", "window": 2, "types": {"colour": "category"}}
        story = Story.begin(tmp_path / "job", {"day-1.csv": day(1)}, data, mlflow={"experiment": "E", "model": "churn"})
        assert champion() == 1
        assert story.night({"day-2.csv": day(2, 9000)})["status"] == "promoted" and champion() == 2
        refit("rollback", story.job)
        assert champion() == 1

    during = story.run({"day-3.csv": inverted(day(3)), "day-4.csv": inverted(day(4))})
    assert (
        during.json["status"] == "rejected" and "MLflow is behind" in during.stderr and "hunter2" not in during.stderr
    )
    assert "MLflow is behind" in refit("rollback", story.job, "--to", 2).stderr

    with server():
        assert story.night()["status"] == "unchanged" and champion() == 2
        client, history = MlflowClient(), refit("history", story.job, "--json").json
        runs = client.search_runs([client.get_experiment_by_name("E").experiment_id], order_by=["start_time"])
        assert [(run.data.tags["refit.verdict"], run.data.tags["refit.standing"]) for run in runs] == [
            ("promoted", "stored"),
            ("promoted", "champion"),
            ("rejected", "stored"),
        ]
        for run, record in zip(runs, history, strict=True):
            assert run.data.metrics["auc"] == record["metrics"]["auc"] and run.data.params["model.label"] == "y"
            assert run.data.metrics.get("live_auc") == (record["live"] or {}).get("auc")
            assert {one.path for one in client.list_artifacts(run.info.run_id)} == {"model", "report.html"}
        assert sorted(one.version for one in client.search_model_versions("name = 'churn'")) == ["1", "2", "3"]

        rows = day(9, 6).drop(columns="y").assign(colour=["2.50", "2.5", None] * 2, a=range(6))
        expected = refit_pipelines.load(story.job).predict(rows.to_dict("records"))
        manager = os.environ.get("REFIT_TEST_ENV_MANAGER", "local")  # `uv` has MLflow build the model's environment
        arguments = "models", "serve", "-m", "models:/churn@champion", "--env-manager", manager
        with listening(tmp_path, free_port(), Path(sys.executable).with_name("mlflow"), *arguments) as model:
            for request in (
                {"json": {"dataframe_records": rows.to_dict("records")}},
                {"json": {"dataframe_split": rows.to_dict("split")}},
                {"json": {"instances": rows.to_dict("records")}},
                {"json": {"inputs": rows.to_dict("list")}},
                {"content": rows.to_csv(index=False), "headers": {"Content-Type": "text/csv"}},
            ):
                answered = model.post("/invocations", **request)
                assert answered.status_code == 200, answered.text
                assert answered.json()["predictions"] == list(map(pytest.approx, expected)), request
