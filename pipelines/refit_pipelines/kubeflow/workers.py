"""The workers of a training on a cluster, as the pods of an Indexed Job.

Kubernetes restarts them, limits their time and cleans up. The step only creates the Job, shows the chief's log as
its own, and explains how the Job ended.
"""

from __future__ import annotations

import contextlib
import math
import secrets
import signal
import sys
import time

from refit_components.runtime import progress
from refit_components.runtime.launcher import WORKER_MODULE, Launcher, WorkerArguments, WorkerOutput
from refit_components.runtime.storage import Store
from refit_models.core.errors import InputError
from refit_pipelines.job.kubeflow import StepConfig
from refit_pipelines.kubeflow import manifests
from refit_pipelines.kubeflow.kubernetes_api import Api, Manifest, Unavailable
from refit_pipelines.kubeflow.manifests import INDEX, WORKER
from refit_pipelines.kubeflow.staging import staged

_LABEL = "refit/training"
_LEAVING_SECONDS = 120.0
POLL_SECONDS = 2.0
_LOG_OVERLAP_SECONDS = 60


class KubernetesLauncher(Launcher):
    """Has Kubernetes run the workers. The compiled pipeline holds every field but `training`."""

    job: str
    image: str
    pod: StepConfig
    staging: str
    """A bucket's URL, or a folder on one of the pod's volumes."""
    start_minutes: float
    deadline_hours: float
    training: str
    """The same in each try of the step, and in no other run."""

    def train(self, arguments: WorkerArguments) -> None:
        api, staging = Api(), Store(f"{self.staging}/{self.job}/work/staging", "kubeflow.staging")
        self._delete_jobs(api)  # the chief of a try that was killed may still be writing checkpoints
        # SIGTERM becomes an exception, so that `_run` deletes the Job on the way out.
        previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            with staged(arguments, staging, self.training) as folder:
                self._run(api, folder)
        finally:
            signal.signal(signal.SIGTERM, previous)

    def _run(self, api: Api, folder: str) -> None:
        """Creates the Job on the arguments in `folder`, and waits for it to succeed."""
        # Never the name of an earlier Job, whose addresses DNS may remember. NAME-INDEX must fit in 63 characters.
        name = f"refit-{self.job[:36].rstrip('-')}-{secrets.token_hex(4)}"
        labels = {"app.kubernetes.io/part-of": "refit", _LABEL: self.training}
        container = {"image": self.image, "command": ["python3", "-m", WORKER_MODULE, folder]}
        template = manifests.pod(name, labels, self.workers, container, self.pod, own := api.own_pod())
        try:
            job = api.create_job(manifests.job(name, labels, self.workers, self.deadline_hours, template, own))
            api.create_service(manifests.service(job))
            ended = _watch(api, name, self.start_minutes)
        except BaseException:
            # The Job goes with its owner, but Kubeflow keeps the pod of a step that has failed or was stopped.
            with contextlib.suppress(Unavailable):
                api.delete_jobs(f"{_LABEL}={self.training}")
            raise
        _raise_if_failed(api, ended)

    def _delete_jobs(self, api: Api) -> None:
        """Deletes this training's Jobs, and waits for their pods to go. Those of a lost node never do."""
        selector, deadline = f"{_LABEL}={self.training}", time.monotonic() + _LEAVING_SECONDS
        api.delete_jobs(selector)
        while left := api.pods(selector):
            if time.monotonic() > deadline:
                progress.warn(f"The pod {left[0]['metadata']['name']} was deleted, but has not ended.")
                return
            time.sleep(POLL_SECONDS)


def _watch(api: Api, name: str, start_minutes: float) -> Manifest:
    """Waits for the Job to succeed or fail, and returns it. Meanwhile it shows what the chief says."""
    progress.advance(0, None, f"waiting for the pods of the Job {name}")
    log, all_running_at = _ChiefLog(api), time.monotonic()
    while True:
        with contextlib.suppress(Unavailable):  # the workers do not need the API server
            job, pods = api.job(name), api.pods(f"job-name={name}")
            log.relay_new_lines(pods)
            if _condition(job, "Complete") or _condition(job, "Failed"):
                if (replaced := job["status"].get("failed")) and _condition(job, "Complete"):
                    progress.warn(
                        f"Training lost a worker{_causes_of_loss(pods)}. Kubernetes replaced {replaced} of the pods, "
                        "which went on from the last checkpoint."
                    )
                return job
            if not (waiting := _late_worker(pods, job["spec"]["completions"])):
                all_running_at = time.monotonic()
            elif time.monotonic() > all_running_at + 60 * start_minutes:
                raise InputError(
                    f"The workers did not all start within {start_minutes:g} minutes: {waiting}. See `kubectl get "
                    f"events --namespace {api.namespace} | grep {name}`. Ask for less in kubeflow.workers or "
                    "kubeflow.steps.train, make the volumes ReadWriteMany, or raise kubeflow.start_minutes."
                )
        time.sleep(POLL_SECONDS)


def _raise_if_failed(api: Api, job: Manifest) -> None:
    """Raises the reason why an ended Job failed, if it did: its deadline, a worker's error, or too many losses."""
    if not (failure := _condition(job, "Failed")):
        return
    name = job["metadata"]["name"]
    if failure["reason"] == "DeadlineExceeded":
        hours = job["spec"]["activeDeadlineSeconds"] / 3600
        raise InputError(f"The workers did not finish within {hours:.3g} hours. Raise kubeflow.deadline_hours.")
    pods = api.pods(f"job-name={name}")
    for pod in pods:
        if ended := _container_state(pod, "terminated"):
            output = WorkerOutput()
            with progress.muted():
                for _, line in api.log(pod["metadata"]["name"], tail_lines=200):
                    output.relay(line)
            output.raise_if_final(ended["exitCode"])
    raise RuntimeError(
        f"Training lost its workers too often{_causes_of_loss(pods)}. "
        f"See `kubectl logs --namespace {api.namespace} --selector job-name={name}`."
    )


def _condition(job: Manifest, kind: str) -> Manifest | None:
    """The Job's condition of this type, if it holds."""
    conditions = job.get("status", {}).get("conditions", ())
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, "True")), None)


class _ChiefLog:
    """Relays each line of the chief's log once, over all the pods that the chief has had."""

    def __init__(self, api: Api) -> None:
        self._api, self._output, self._read_at = api, WorkerOutput(), time.monotonic()
        self._newest: dict[str, str] = {}
        """For each pod, the time of the last line that was shown."""

    def relay_new_lines(self, pods: list[Manifest]) -> None:
        now = time.monotonic()
        # The node's clock may differ from this pod's, so the reads overlap, and the lines' times tell what is new.
        seconds = math.ceil(now - self._read_at) + _LOG_OVERLAP_SECONDS
        for pod in pods:
            if _worker_index(pod) == 0 and pod["status"]["phase"] in ("Running", "Succeeded"):
                name = pod["metadata"]["name"]
                newest = self._newest.get(name, "")
                for stamp, line in self._api.log(name, since_seconds=seconds):
                    if stamp > newest:
                        self._output.relay(line)
                        self._newest[name] = stamp
        self._read_at = now


def _worker_index(pod: Manifest) -> int:
    return int(pod["metadata"]["annotations"][INDEX])


def _container_state(pod: Manifest, name: str) -> Manifest:
    """The details of the worker's container, if its state has this name: `waiting` or `terminated`."""
    states = (status["state"] for status in pod["status"].get("containerStatuses", ()) if status["name"] == WORKER)
    return next((dict(each[name]) for each in states if name in each), {})


def _late_worker(pods: list[Manifest], workers: int) -> str | None:
    """Words for the first worker that has not started, and why. None if all have."""
    current = {_worker_index(pod): pod for pod in pods if pod["status"]["phase"] != "Failed"}
    for worker in range(workers):
        if worker not in current:
            return f"worker {worker} has no pod, as when a quota or a policy forbids it"
        if (pod := current[worker])["status"]["phase"] == "Pending":
            unmet = (condition for condition in pod["status"].get("conditions", ()) if condition["status"] == "False")
            why = _why(_container_state(pod, "waiting") or next(unmet, {}))
            return f"worker {worker} is pending ({why or 'on no node'})"
    return None


def _causes_of_loss(pods: list[Manifest]) -> str:
    """In brackets, what nodes did to workers: an eviction, say, or a kill for lack of memory.

    A pod that was deleted leaves no trace, and a plain `Error` is most often that of a worker which lost another.
    """
    endings = (
        (_worker_index(pod), _why(pod["status"]) or _container_state(pod, "terminated").get("reason")) for pod in pods
    )
    found = sorted({f"worker {worker}: {why}" for worker, why in endings if why not in (None, "Error", "Completed")})
    return f" ({'; '.join(found)})" if found else ""


def _why(status: Manifest) -> str:
    return ": ".join(filter(None, (status.get("reason"), status.get("message"))))
