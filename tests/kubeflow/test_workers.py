"""The step `train` with `kubeflow.workers`, against a stand-in for Kubernetes. `tests/cluster` has the real one."""

import json
import logging

import pytest
import yaml

from refit_components.runtime import progress
from refit_components.runtime.launcher import WorkerArguments
from refit_components.runtime.storage import Store
from refit_models.core.errors import InputError
from refit_pipelines.kubeflow import workers
from refit_pipelines.kubeflow.manifests import INDEX
from refit_pipelines.kubeflow.step import WORKERS_VARIABLE
from tests.cli import refit
from tests.kubeflow.jobs import shop_job

RUNNING = {"phase": "Running"}
EVICTED = {"phase": "Failed", "reason": "Evicted", "message": "low on memory"}
PENDING = {"phase": "Pending", "conditions": [{"status": "False", "reason": "Unschedulable", "message": "no GPU"}]}


def exited(code):
    return {"phase": "Failed", "containerStatuses": [{"name": "worker", "state": {"terminated": {"exitCode": code}}}]}


def line(message, level):
    return progress.as_line(logging.makeLogRecord({"msg": message, "levelno": level}))


class Cluster:
    """The second worker's pod has this `status`. At the third look the Job has this `ending`, if any."""

    namespace = "team"

    def __init__(self, status, ending=None, reason=None):
        self._status, self._ending, self._looks = status, {"type": ending, "status": "True", "reason": reason}, 0
        self.created = self.service = None

    def own_pod(self):
        return {"metadata": {"name": "step", "uid": "1"}, "spec": {"serviceAccountName": "refit"}}

    def create_job(self, job):
        arguments = WorkerArguments.read(job["spec"]["template"]["spec"]["containers"][0]["command"][3])
        Store(arguments.serving_model_dir).create("model", Store(arguments.train_files[0].rstrip("/*")).read("a"))
        Store(arguments.custom_config["checkpoint_dir"]).create("checkpoint.npz", b"")
        self.created = job | {"metadata": job["metadata"] | {"uid": "2"}}
        return self.created

    def create_service(self, service):
        self.service = service

    def job(self, name):
        self._looks += 1
        return self.created | {"status": {"failed": 1, "conditions": [self._ending] * (self._looks > 2)}}

    def pods(self, selector):
        statuses = enumerate([RUNNING, self._status] if self.created else [])
        return [{"metadata": {"name": f"w{i}", "annotations": {INDEX: str(i)}}, "status": s} for i, s in statuses]

    def log(self, pod, **limits):
        said = line("The chief warns.", logging.WARNING) if pod == "w0" else line("No such column.", logging.ERROR)
        return [("1", "TensorFlow's own line"), ("2", said)]

    def delete_jobs(self, selector):
        self.created = None


def compiled(folder, **settings):
    """The container of `train`, and what `compile` said."""
    volume = str(folder / "volume")
    section = {"workers": 2, "root": volume, "data": volume, "volumes": {volume: "claim"}} | settings
    job = shop_job(folder, kubeflow=section | {"steps": {"train": {"cpu": 16, "gpus": 1}}})
    said = refit("compile", job, "--image", "refit:1", "--output", folder / "pipeline.yaml").stderr
    pipeline = next(yaml.safe_load_all((folder / "pipeline.yaml").read_text()))
    return pipeline["deploymentSpec"]["executors"]["exec-train"]["container"], said


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run_on(cluster, **settings):
        (variable,) = [each for each in compiled(tmp_path)[0]["env"] if each["name"] == WORKERS_VARIABLE]
        monkeypatch.setattr(workers, "Api", lambda: cluster)
        monkeypatch.setattr(workers, "POLL_SECONDS", 0)
        Store(tmp_path / "examples").create("Split-train/a", b"rows")
        folders = {key: str(tmp_path / key) for key in ("transform_graph_path", "serving_model_dir", "model_run_dir")}
        files = {"train_files": [f"{tmp_path}/examples/Split-train/*"], "eval_files": []}
        arguments = WorkerArguments(run_fn="a.b", base_model=None, custom_config={}, **files, **folders)
        workers.KubernetesLauncher(**json.loads(variable["value"]) | settings, training="t").train(arguments)

    return run_on


@pytest.mark.parametrize("staging", ["volume", "bucket"])
def test_the_step_gets_the_model_and_tells_of_an_eviction(run, tmp_path, staging):
    location = f"memory:/{tmp_path}" if staging == "bucket" else str(tmp_path / "volume")
    with progress.collected() as warnings:
        run(cluster := Cluster(EVICTED, "Complete"), staging=location)
    assert warnings[-2] == "The chief warns."
    assert "(worker 1: Evicted: low on memory)" in warnings[-1]
    assert (tmp_path / "serving_model_dir/model").read_text() == "rows"
    assert not Store(location).files("shop/work")

    pod, name = cluster.created["spec"]["template"]["spec"], cluster.service["metadata"]["name"]
    (worker,) = pod["containers"]
    assert worker["resources"]["limits"]["nvidia.com/gpu"] == "1"
    config = json.loads(worker["env"][-1]["value"].replace("$(JOB_COMPLETION_INDEX)", "1"))
    assert config["cluster"]["worker"][config["task"]["index"]] == f"{name}-1.{pod['subdomain']}:2222"


@pytest.mark.parametrize(
    ("status", "reason", "error", "message"),
    [
        (exited(2), "PodFailurePolicy", InputError, "^No such column.$"),
        (exited(3), "PodFailurePolicy", RuntimeError, "A worker failed:\nNo such column."),
        (EVICTED, "MaxFailedIndexesExceeded", RuntimeError, r"too often \(worker 1: Evicted"),
        (RUNNING, "DeadlineExceeded", InputError, "within 168 hours"),
    ],
)
def test_a_failed_job_is_explained_and_leaves_only_its_checkpoints(run, tmp_path, status, reason, error, message):
    with pytest.raises(error, match=message):
        run(Cluster(status, "Failed", reason))
    assert Store(tmp_path / "volume/shop/work/staging").files() == ["t/checkpoints/checkpoint.npz"]


def test_workers_that_never_start_are_deleted(run):
    with pytest.raises(InputError, match=r"worker 1 is pending \(Unschedulable: no GPU"):
        run(cluster := Cluster(PENDING), start_minutes=1e-9)
    assert not cluster.created


def test_the_step_keeps_the_accelerator_only_if_it_trains_alone(tmp_path):
    assert "accelerator" not in compiled(tmp_path)[0]["resources"]
    assert "accelerator" not in compiled(tmp_path, root="s3://models/refit")[0]["resources"]
    container, said = compiled(tmp_path, staging="/on/no/volume")
    assert container["resources"]["accelerator"]["count"] == "1"
    assert "Set kubeflow.staging" in said
