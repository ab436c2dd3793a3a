"""The step `train` with `kubeflow.workers`, against a stand-in for Kubernetes. `real_server.py` has the real one."""

import json
from pathlib import Path

import pytest
import yaml

from refit_components.runtime import progress
from refit_components.runtime.launcher.arguments import WorkerArguments
from refit_components.runtime.launcher.launch import train
from refit_components.runtime.launcher.worker_logs import WorkerLog
from refit_models.errors import InputError
from refit_pipelines.kubeflow.step import WORKERS_VARIABLE
from refit_pipelines.kubeflow.workers import launcher
from refit_pipelines.kubeflow.workers.manifests import INDEX
from tests.cli import refit
from tests.kubeflow.jobs import shop_job

RUNNING = {"phase": "Running"}
EVICTED = {"phase": "Failed", "reason": "Evicted", "message": "low on memory"}
PENDING = {"phase": "Pending", "conditions": [{"status": "False", "reason": "Unschedulable", "message": "no GPU"}]}


class Cluster:
    """Each Job's second pod gets the next of `fates`. If that is RUNNING, the chief finishes."""

    namespace = "team"

    def __init__(self, *fates):
        self.fates, self.jobs, self.services, self.live, self.checkpoints = list(fates), [], [], [], []

    def own_pod(self):
        return {"metadata": {"name": "step", "uid": "1"}, "spec": {"serviceAccountName": "refit"}}

    def create_job(self, job):
        assert not self.live
        self.jobs.append(job)
        folder, fate = Path(job["spec"]["template"]["spec"]["containers"][0]["command"][3]), self.fates.pop(0)
        self.live = [{"metadata": {"annotations": {INDEX: str(i)}}, "status": s} for i, s in enumerate([RUNNING, fate])]
        arguments = WorkerArguments.read(folder)
        self.checkpoints.append(arguments.custom_config["checkpoint_dir"])
        if fate is RUNNING:
            Path(arguments.serving_model_dir).mkdir()
            Path(arguments.serving_model_dir, "model").write_text(
                Path(arguments.train_files[0]).with_name("a").read_text()
            )
            WorkerLog(folder, 0).end("finished")
        return job | {"metadata": job["metadata"] | {"uid": "2"}}

    def create_service(self, service):
        self.services.append(service)

    def pods(self, selector):
        return self.live

    def delete_jobs(self, selector):
        self.live = []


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
        (variable,) = [each for each in compiled(tmp_path, **settings)[0]["env"] if each["name"] == WORKERS_VARIABLE]
        monkeypatch.setattr(launcher, "Api", lambda: cluster)
        (tmp_path / "examples/Split-train").mkdir(parents=True)
        (tmp_path / "examples/Split-train/a").write_text("rows")
        folders = {key: str(tmp_path / key) for key in ("transform_graph_path", "serving_model_dir", "model_run_dir")}
        files = {"train_files": [f"{tmp_path}/examples/Split-train/*"], "eval_files": []}
        arguments = WorkerArguments(run_fn="a.b", base_model=None, custom_config={}, **files, **folders)
        train(launcher.KubernetesLauncher(**json.loads(variable["value"]), training="t"), arguments)

    return run_on


def test_after_an_eviction_a_new_job_finishes_and_nothing_is_left(run, tmp_path):
    with progress.collected() as warnings:
        run(cluster := Cluster(EVICTED, RUNNING))
    assert "worker 1 (Evicted: low on memory)" in warnings[-1]
    assert (tmp_path / "serving_model_dir/model").read_text() == "rows"
    assert len({job["metadata"]["name"] for job in cluster.jobs}) == 2
    assert len(set(cluster.checkpoints)) == 1
    assert not cluster.live
    assert not list(tmp_path.glob("volume/shop/work/staging/*"))

    pod, name = cluster.jobs[1]["spec"]["template"]["spec"], cluster.services[1]["metadata"]["name"]
    (worker,) = pod["containers"]
    assert worker["resources"]["limits"]["nvidia.com/gpu"] == "1"
    config = json.loads(worker["env"][-1]["value"].replace("$(JOB_COMPLETION_INDEX)", "1"))
    assert config["cluster"]["worker"][config["task"]["index"]] == f"{name}-1.{pod['subdomain']}:2222"


@pytest.mark.parametrize(
    ("fates", "error", "message"),
    [([PENDING], InputError, r"worker 1 is pending \(Unschedulable: no GPU"), ([EVICTED] * 3, RuntimeError, "3 times")],
)
def test_workers_that_never_start_or_always_die_end_the_step(run, fates, error, message):
    with pytest.raises(error, match=message):
        run(cluster := Cluster(*fates), start_minutes=1e-9)
    assert not cluster.live


def test_the_step_keeps_the_accelerator_only_if_it_trains_alone(tmp_path):
    assert "accelerator" not in compiled(tmp_path)[0]["resources"]
    container, said = compiled(tmp_path, root="s3://models/refit")
    assert container["resources"]["accelerator"]["count"] == "1"
    assert "Set kubeflow.staging" in said
