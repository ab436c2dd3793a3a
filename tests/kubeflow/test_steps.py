"""The compiled steps, as a cluster would call them."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from refit_pipelines import notify
from refit_pipelines.kubeflow import vertex_step
from tests.cli import refit
from tests.kubeflow import backend
from tests.kubeflow.jobs import ON_S3, add_span, shop_job

pytestmark = pytest.mark.pipeline


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """One compiled pipeline, run on new data, on the same data, and on one more span."""
    folder = tmp_path_factory.mktemp("nights")
    job, package = shop_job(folder, kubeflow=ON_S3), folder / "pipeline.yaml"
    refit("compile", job, "--image", "refit:1", "--output", package)
    made = []
    for night, span in enumerate((1, 1, 2)):
        add_span(folder, span)
        made.append(backend.run_pipeline(package, folder / str(night), root=str(folder / ".refit"), data=str(folder)))
    history = refit("history", job, "--json").json
    return SimpleNamespace(folder=folder, package=package, made=made, history=history)


def test_the_second_span_meets_the_champion(nights):
    first, second = nights.history
    assert first["status"] == "promoted" and first["metrics"]["auc"] > 0.9
    assert "champion" in " ".join(second["reasons"])
    assert set(second["seconds"]) > {
        "plan",
        "screen",
        "ingest",
        "statistics",
        "schema",
        "checks",
        "slots",
        "train",
        "evaluate",
    }


def test_dollars_and_braces_in_the_job_arrive_as_written(nights):
    stored = json.loads(Path(nights.history[0]["saved_model"]).with_name("job.json").read_text())
    assert stored["job"]["data"]["replace"] == {"bought": {"$$": "no"}, "price": {"{{x}}": "$(HOME)"}}


def test_the_ui_gets_the_metrics_and_the_report(nights):
    shown, record = nights.made[2]["commit"], nights.history[1]
    assert [shown[key]["type"]["schemaTitle"] for key in ("metrics", "report")] == ["system.Metrics", "system.HTML"]
    assert shown["metrics"]["metadata"] == record["metrics"] | {"version": 2, "status": record["status"]}
    assert (nights.folder / "2/bucket/commit/report").read_bytes() == Path(record["report"]).read_bytes()


def test_an_unchanged_night_skips_the_steps_between(nights):
    bucket = nights.folder / "1" / "bucket"
    assert nights.made[1]["commit"]["metrics"]["metadata"]["status"] == "unchanged"
    skipped = {mark.relative_to(bucket).parts[0] for mark in bucket.rglob("SKIPPED")}
    assert skipped == set(nights.made[1]) - {"plan", "commit"}


def test_a_skipped_step_imports_nothing_heavy(nights, tmp_path):
    spec = next(yaml.safe_load_all(nights.package.read_text()))
    name, task, component, container = list(backend.tasks_in_order(spec))[1]
    made = {
        key: one | {"uri": str(nights.folder / "1/bucket/plan" / key)} for key, one in nights.made[1]["plan"].items()
    }
    call = backend.executor_input(spec, task, component, {"plan": made}, tmp_path / name, {})
    command = [*container["command"], *(json.dumps(call) if word == "{{$}}" else word for word in container["args"])]
    environment = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "PYTHONPROFILEIMPORTTIME": "1"}
    imports = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr
    assert (tmp_path / name / "screening" / "SKIPPED").exists()
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "refit_pipelines.kubeflow.step" in modules
    assert not modules & {"tfx", "tensorflow", "apache_beam", "numpy", "pydantic"}


def test_bad_input_ends_the_step_with_its_message_and_is_notified(tmp_path, capsys, monkeypatch):
    sent = []
    monkeypatch.setattr(notify, "post", lambda _, message: sent.append(message))
    job = shop_job(tmp_path, notify={"webhook_env": "CHAT"})
    refit("compile", job, "--image", "refit:1", "--output", tmp_path / "pipeline.yaml")
    with pytest.raises(SystemExit, match="2"):
        backend.run_pipeline(tmp_path / "pipeline.yaml", tmp_path / "run")
    assert "no file matches" in capsys.readouterr().out
    assert [message["status"] for message in sent] == ["failed"]


@pytest.mark.kubeflow
def test_vertex_steps_work_on_the_mounted_bucket(nights, tmp_path):
    add_span(tmp_path, 1)
    job, package, mount = shop_job(tmp_path), tmp_path / "vertex.yaml", f"{tmp_path}/gcs/"
    refit("compile", job, "--image", "refit:1", "--output", package, "--target", "vertex")
    spec = yaml.safe_load(package.read_text())
    for night, status in enumerate(("promoted", "unchanged")):
        made = {}
        for name, task, component, container in backend.tasks_in_order(spec):
            call = backend.executor_input(spec, task, component, made, f"gs://bucket/{night}/{name}", {})
            call["outputs"]["outputFile"] = reply = call["outputs"]["outputFile"].replace("gs://", mount)
            vertex_step.main([json.dumps(call) if word == "{{$}}" else word for word in container["args"]], mount)
            made[name] = backend.published(call, json.loads(Path(reply).read_text()))
            assert all(artifact["uri"].startswith("gs://bucket/") for artifact in made[name].values())
        record = json.loads(Path(mount, f"bucket/{night}/Commit/record/record.json").read_text())
        assert (record["status"], record["metrics"]) == (status, nights.history[0]["metrics"])
        assert record["seconds"].keys() == nights.history[0]["seconds"].keys()
