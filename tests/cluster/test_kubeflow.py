"""The compiled pipeline with a pod for each step, and training on two worker pods."""

import functools
import json
from types import SimpleNamespace

import pytest
import yaml

from refit_components.runtime import progress
from tests.cli import refit
from tests.cluster.cluster import POD_IMAGE, RESTRICTED_CONTAINER, RESTRICTED_POD
from tests.cluster.conftest import KEYS
from tests.cluster.containers import wait_for
from tests.cluster.kfp_driver import Run
from tests.scale import jobs

pytestmark = pytest.mark.cluster

# Long enough on two workers for one to be deleted midway.
LONGER = {
    "gbdt": {"trees": 200, "early_stopping": False, "learning_rate": 0.01, "max_depth": 4},
    "embedding": {"epochs": 10, "batch_size": 64, "patience": 100},
    "wals": {},
    "transformer": {"steps": 200, "evaluate_every_steps": 50},
}


def edited(job, **sections):
    """A copy of the job with more keys in these sections."""
    content = yaml.safe_load(job.read_text())
    copy = job.with_name("edited.yaml")
    copy.write_text(yaml.safe_dump(content | {key: content.get(key, {}) | new for key, new in sections.items()}))
    return copy


def progress_in(log):
    """The training's own, without the wait for its workers."""
    records = filter(None, map(progress.from_line, log.splitlines()))
    return [record for record in records if hasattr(record, "done") and "waiting for" not in record.msg]


def workers_of(namespace, step):
    """The name of the Job that the step's pod owns, once it has one."""

    def owned():
        return [job for job in namespace.get("jobs") if job["metadata"]["ownerReferences"][0]["name"] == step]

    return wait_for(owned, f"the workers of {step}")[0]["metadata"]["name"]


def worker(namespace, job, index):
    selector = f"--selector=job-name={job},batch.kubernetes.io/job-completion-index={index}"
    return wait_for(lambda: namespace.get("pods", selector), f"worker {index}")[0]["metadata"]["name"]


def train_and_lose_a_worker(namespace, run, index):
    """The step's log."""
    step = run.start("train")
    job = workers_of(namespace, step)
    chief, victim = worker(namespace, job, 0), worker(namespace, job, index)
    wait_for(lambda: progress_in(namespace.log(chief)), "the chief's progress", pause=0.1)
    namespace.kubectl("delete", "pod", victim, "--wait=false")
    log = run.finish(step)
    assert "Training lost a worker" in log
    return log


@pytest.fixture(scope="module", autouse=True)
def account(namespace):
    namespace.apply("kubeflow")
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.create("PersistentVolumeClaim", "refit", spec=claim)


@pytest.fixture(scope="module")
def prepared(namespace, s3, tmp_path_factory):
    """For a kind, its job and a run that has come as far as `train`. Its pods have only the bucket in common."""

    @functools.cache
    def prepare(kind):
        folder, url = tmp_path_factory.mktemp(kind), f"{s3.url}/{namespace.name}/{kind}"
        section = {
            **{key: f"{url}/{key}" for key in ("root", "data", "artifacts")},
            "workers": 2,
            "cpu": "500m",
            "env": s3.settings | {"NO_GCE_CHECK": "true"},
            "secrets": {name: f"refit-bucket/{name}" for name in KEYS},
        }
        job = edited(jobs.small_job(folder, kind, kubeflow=section), model=LONGER[kind]).replace(folder / "job.yaml")
        for file in [job, *folder.glob("*.csv")]:
            s3.files.put_file(str(file), f"{url}/data/{file.name}")
        run = Run(namespace, job)
        for step in run.steps[: run.steps.index("train")]:
            run.run(step)
        return SimpleNamespace(job=job, url=url, run=run, inputs=dict(run.made))

    return prepare


def run_in_one_pod(namespace, url):
    """The record of a plain `refit run` on the same image."""
    script = 'python3 -c "import s3fs, sys; s3fs.S3FileSystem().get(sys.argv[1], \'data\', True)" "$0" && '
    container = {
        "name": "main",
        "image": POD_IMAGE,
        "command": ["sh", "-c", script + "refit run data/job.yaml --root alone --json 2>/dev/null", f"{url}/data"],
        "envFrom": [{"secretRef": {"name": "refit-bucket"}}],
        "securityContext": RESTRICTED_CONTAINER,
    }
    spec = {"containers": [container], "restartPolicy": "Never", "securityContext": RESTRICTED_POD}
    namespace.create("Pod", pod := f"alone-{url.rpartition('/')[2]}", spec=spec)
    assert namespace.ended(pod) == 0
    return json.loads(namespace.log(pod))


@pytest.mark.parametrize(("kind", "lost"), [("gbdt", 1), ("wals", 0), ("embedding", 1), ("transformer", 1)])
def test_pods_that_lose_a_worker_give_the_local_model(namespace, s3, prepared, kind, lost):
    night = prepared(kind)
    assert progress_in(train_and_lose_a_worker(namespace, night.run, lost))
    for step in night.run.steps[night.run.steps.index("train") + 1 :]:
        night.run.run(step)
    (found,) = refit("history", night.job, "--root", f"{night.url}/root", "--json").json
    expected = run_in_one_pod(namespace, night.url)
    assert (found["status"], found["rows"]) == ("promoted", expected["rows"])
    assert found["metrics"] == pytest.approx(expected["metrics"], rel=0.05 if kind == "transformer" else 1e-3)
    assert any("Training lost a worker" in warning for warning in found["warnings"])
    assert not s3.files.find(f"{night.url}/root/job/work/staging")


def test_the_next_night_parses_only_the_new_span(namespace, s3, prepared):
    night = prepared("gbdt")

    def parsed():
        found = s3.files.glob(f"{night.url}/root/job/work/ingested/*.arrow", detail=True)
        return {(name, about["LastModified"]) for name, about in found.items()}

    before = parsed()
    jobs.add_span(night.job.parent, "gbdt", 3)
    s3.files.put_file(str(night.job.with_name("day-3.csv")), f"{night.url}/data/day-3.csv")
    run = Run(namespace, night.job)
    for step in ("plan", "screen", "ingest"):
        run.run(step)
    assert before < parsed() and (len(before), len(parsed())) == (2, 3)


def test_workers_share_a_volume_too(namespace, s3, prepared):
    night = prepared("gbdt")
    job = edited(night.job, kubeflow={"volumes": {"/mnt/refit": "refit"}, "staging": "/mnt/refit/staging"})
    run = Run(namespace, job, night.inputs)
    train_and_lose_a_worker(namespace, run, 0)
    assert s3.files.exists(f"{run.made['train']['model']['uri']}/Format-Serving/saved_model.pb")
    assert namespace.node.run("find", namespace.volume, "-mindepth", "4").split() == [
        f"{namespace.volume}/staging/job/work/staging"
    ]


def test_a_retried_step_resumes_from_the_bucket(namespace, s3, prepared):
    night = prepared("embedding")
    model = {"epochs": 120, "batch_size": 16, "patience": 1000}
    run = Run(namespace, edited(night.job, kubeflow={"workers": 1}, model=model), night.inputs)
    first, checkpoints = run.start("train"), f"{night.url}/root/job/work/checkpoints-*/*.npz"
    wait_for(lambda: progress_in(namespace.log(first)), "the first epoch", pause=0.1)
    namespace.kubectl("exec", first, "--", "sh", "-c", "kill -STOP -1; sleep 31; kill -CONT -1")  # a checkpoint is due
    wait_for(lambda: s3.files.glob(checkpoints), "a checkpoint", 60, pause=0.1)
    namespace.kubectl("delete", "pod", first)
    assert "Training resumes" in run.run("train")
    assert not s3.files.glob(checkpoints)


def test_a_workers_refusal_ends_the_job_without_a_restart(namespace, prepared):
    night = prepared("gbdt")
    job = edited(night.job, kubeflow={"steps": {"train": {"env": {"REFIT_REQUIRED_DEVICE": "GPU"}}}})
    step = Run(namespace, job, night.inputs).start("train")
    assert namespace.ended(step) == 2
    assert "asked for a GPU, and TensorFlow sees none" in namespace.log(step)
    assert namespace.get(f"job/{workers_of(namespace, step)}")["status"]["failed"] <= 2


def test_kubernetes_stops_workers_at_their_deadline(namespace, prepared):
    night = prepared("gbdt")
    step = Run(namespace, edited(night.job, kubeflow={"deadline_hours": 1 / 1800}), night.inputs).start("train")
    assert namespace.ended(step) == 2
    assert "Raise kubeflow.deadline_hours" in namespace.log(step)


def test_the_workers_go_with_their_steps_pod(namespace, prepared):
    night = prepared("gbdt")
    step = Run(namespace, night.job, night.inputs).start("train")
    worker(namespace, job := workers_of(namespace, step), 1)
    namespace.kubectl("delete", "pod", step)  # the step's process gets no chance to clean up
    # A Job that has merely finished stays for ten minutes.
    wait_for(lambda: job not in namespace.kubectl("get", "jobs,pods,services", "--output=name"), "the clean-up", 300)


@pytest.mark.parametrize("asked", ["get secrets/another", "list secrets", "create pods"])
def test_the_role_grants_no_more(namespace, asked):
    account = f"--as=system:serviceaccount:{namespace.name}:refit"
    command = f"kubectl --namespace={namespace.name} auth can-i {account} {asked} || true"
    assert namespace.node.run("sh", "-c", command) == "no\n"
