"""The real kfp client against a server on loopback."""

import socket

import kfp
import pytest

from tests.cli import refit
from tests.kubeflow.jobs import ON_S3, shop_job
from tests.kubeflow.server import TOKEN, serving

pytestmark = pytest.mark.pipeline


@pytest.fixture
def kubeflow(monkeypatch, tmp_path):
    monkeypatch.setenv("REFIT_KFP_TOKEN", TOKEN)
    monkeypatch.setattr(kfp.Client, "_LOCAL_KFP_CONTEXT", str(tmp_path / "context.json"))
    with serving() as server:
        yield server


@pytest.fixture
def deploy(kubeflow, tmp_path):
    job = shop_job(tmp_path, schedule="0 3 * * *", kubeflow=ON_S3)
    return lambda *more, code=0: refit("deploy", job, "--host", kubeflow.url, "--image", "refit:1", *more, code=code)


def test_one_recurring_run_without_overlap_or_catch_up_and_a_second_deploy_changes_nothing(kubeflow, deploy):
    assert "was created" in deploy("--set", "kubeflow.service_account=refit").stdout
    (run,) = kubeflow.tables["recurringRuns"]
    assert run["trigger"] == {"cron_schedule": {"cron": "0 0 3 * * *"}}
    assert (int(run["max_concurrency"]), run["no_catchup"], run["status"]) == (1, True, "ENABLED")
    assert run["service_account"] == "refit"
    (version,) = kubeflow.find("pipeline_versions", **run["pipeline_version_reference"])
    assert version["pipeline_spec"]["root"]["inputDefinitions"]["parameters"]["root"]["defaultValue"] == ON_S3["root"]

    kubeflow.writes.clear()
    assert "is up to date" in deploy("--set", "kubeflow.service_account=refit").stdout
    assert kubeflow.writes == []


def test_what_exists_is_found_on_the_last_page_and_nothing_else_is_touched(kubeflow, deploy):
    for table in ("experiments", "pipelines"):
        for name in ("a", "b", "shop-2", "c", "shop"):
            kubeflow.add(table, name, namespace="team")
    experiment, pipeline = kubeflow.tables["experiments"][-1], kubeflow.tables["pipelines"][-1]
    for name in "abcde":
        kubeflow.add("pipeline_versions", name, pipeline_id=pipeline["pipeline_id"])
        kubeflow.add("recurringRuns", name, experiment_id=experiment["experiment_id"], status="ENABLED")
    kubeflow.add("recurringRuns", "shop", experiment_id=experiment["experiment_id"], status="ENABLED")

    for _ in range(2):
        deploy("--set", "kubeflow.namespace=team")
    assert [path.split("/")[3] for path in kubeflow.writes] == ["pipelines", "recurringruns", "recurringruns"]
    assert [run["display_name"] for run in kubeflow.tables["recurringRuns"]] == [*"abcde", "shop"]
    assert kubeflow.tables["recurringRuns"][-1]["pipeline_version_reference"]["pipeline_id"] == pipeline["pipeline_id"]


def test_a_change_replaces_the_recurring_run_and_a_pause_outlasts_it(kubeflow, deploy):
    runs, versions = kubeflow.tables["recurringRuns"], kubeflow.tables["pipeline_versions"]
    deploy()
    uploaded = len(versions)
    deploy("--pause")
    assert "It is paused" in deploy("--set", "schedule=30 4 * * 7").stdout
    assert [(run["trigger"]["cron_schedule"]["cron"], run["status"]) for run in runs] == [("0 30 4 * * 0", "DISABLED")]
    assert len(versions) == uploaded

    deploy("--resume")
    deploy("--set", "model.trees=7")
    assert len(versions) == uploaded + 1
    assert [(run["pipeline_version_reference"]["pipeline_version_id"], run["status"]) for run in runs] == [
        (versions[-1]["pipeline_version_id"], "ENABLED")
    ]

    assert "was removed" in deploy("--remove").stdout
    assert runs == []
    assert "is not there" in deploy("--remove").stdout
    assert "deploy it first" in deploy("--pause", code=2).stderr


def test_a_refused_replacement_leaves_the_old_run(kubeflow, deploy):
    deploy()
    before, kubeflow.refuses_schedules = list(kubeflow.tables["recurringRuns"]), True
    assert "Failed to create a recurring run" in deploy("--set", "schedule=0 3 * * 1", code=2).stderr
    assert kubeflow.tables["recurringRuns"] == before


def test_one_run_now_needs_no_schedule(kubeflow, deploy):
    assert "has no schedule" in deploy("--set", "schedule=", code=2).stderr
    said = deploy("--set", "schedule=", "--now").stdout
    (run,) = kubeflow.tables["runs"]
    assert run["run_id"] in said
    assert kubeflow.find("pipeline_versions", **run["pipeline_version_reference"])
    assert kubeflow.tables["recurringRuns"] == []


def test_a_refused_token_is_explained_and_never_shown(kubeflow, deploy, monkeypatch, tmp_path):
    monkeypatch.setenv("REFIT_KFP_TOKEN", "stale-token")
    message = deploy(code=2).stderr
    assert "401" in message and "has expired" in message and "REFIT_KFP_TOKEN" in message
    assert "stale-token" not in message

    monkeypatch.delenv("REFIT_KFP_TOKEN")
    (tmp_path / "token").write_text(TOKEN + "\n")
    monkeypatch.setenv("KF_PIPELINES_SA_TOKEN_PATH", str(tmp_path / "token"))
    assert "is not there" in deploy("--remove").stdout


def test_a_host_that_is_not_the_api(kubeflow, deploy):
    assert "/pipeline" in deploy("--host", kubeflow.url + "/elsewhere", code=2).stderr
    assert "give a URL" in deploy("--host", "127.0.0.1", code=2).stderr
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "Cannot reach" in deploy("--host", f"http://127.0.0.1:{deaf.getsockname()[1]}", code=2).stderr
    kubeflow.shows_login_page = True
    for flags in ((), ("--remove",)):
        assert "sign in" in deploy(*flags, code=2).stderr


def test_storage_that_ends_with_the_pod_is_refused(kubeflow, deploy):
    assert "every night would be version 1" in deploy("--set", "kubeflow.root=", code=2).stderr
    assert "Set kubeflow.data" in deploy("--set", "kubeflow.data=", code=2).stderr
    assert kubeflow.writes == []


def test_a_back_end_that_runs_steps_only_as_root_is_refused(kubeflow, deploy):
    kubeflow.version = "2.2.0"
    assert "needs 2.3 or later" in deploy(code=2).stderr
    assert not kubeflow.writes


@pytest.mark.parametrize(
    ("version", "warning"), [("2.5.0", "a pod that is deleted"), ("2.17.0", "a step that crashes"), ("unknown", "2.3")]
)
def test_what_retries_do_not_cover_is_said(kubeflow, deploy, version, warning):
    kubeflow.version = version
    assert warning in " ".join(deploy("--set", "kubeflow.retries=2").stderr.split())
