"""Follows the workers' Job to its end, and shows what its chief says meanwhile."""

from __future__ import annotations

import contextlib
import math
import time

from refit_components.runtime import progress
from refit_components.runtime.launcher.output import WorkerOutput
from refit_models.core.errors import InputError
from refit_pipelines.kubeflow.workers import pod_status
from refit_pipelines.kubeflow.workers.api import Api, Manifest, Unavailable

POLL_SECONDS = 2.0
_LOG_OVERLAP_SECONDS = 60


def watch(api: Api, name: str, start_minutes: float) -> Manifest:
    """The Job, once it has succeeded or failed."""
    progress.advance(0, None, f"waiting for the pods of the Job {name}")
    log, all_running_at = _ChiefLog(api), time.monotonic()
    while True:
        with contextlib.suppress(Unavailable):  # the workers do not need the API server
            job, pods = api.job(name), api.pods(f"job-name={name}")
            log.relay_new_lines(pods)
            if _condition(job, "Complete") or _condition(job, "Failed"):
                if (replaced := job["status"].get("failed")) and _condition(job, "Complete"):
                    progress.warn(
                        f"Training lost a worker{pod_status.causes(pods)}. Kubernetes replaced {replaced} of the pods, "
                        "which went on from the last checkpoint."
                    )
                return job
            if not (late := pod_status.late(pods, job["spec"]["completions"])):
                all_running_at = time.monotonic()
            elif time.monotonic() > all_running_at + 60 * start_minutes:
                raise InputError(
                    f"The workers did not all start within {start_minutes:g} minutes: {late}. See `kubectl get "
                    f"events --namespace {api.namespace} | grep {name}`. Ask for less in kubeflow.workers or "
                    "kubeflow.steps.train, make the volumes ReadWriteMany, or raise kubeflow.start_minutes."
                )
        time.sleep(POLL_SECONDS)


def raise_if_failed(api: Api, job: Manifest) -> None:
    if not (failure := _condition(job, "Failed")):
        return
    name = job["metadata"]["name"]
    if failure["reason"] == "DeadlineExceeded":
        hours = job["spec"]["activeDeadlineSeconds"] / 3600
        raise InputError(f"The workers did not finish within {hours:.3g} hours. Raise kubeflow.deadline_hours.")
    pods = api.pods(f"job-name={name}")
    for pod in pods:
        if ended := pod_status.state(pod, "terminated"):
            output = WorkerOutput()
            with progress.muted():
                for _, line in api.log(pod["metadata"]["name"], tail_lines=200):
                    output.relay(line)
            output.raise_if_final(ended["exitCode"])
    raise RuntimeError(
        f"Training lost its workers too often{pod_status.causes(pods)}. "
        f"See `kubectl logs --namespace {api.namespace} --selector job-name={name}`."
    )


def _condition(job: Manifest, kind: str) -> Manifest | None:
    conditions = job.get("status", {}).get("conditions", ())
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, "True")), None)


class _ChiefLog:
    """Each line once, over all the pods that the chief has had."""

    def __init__(self, api: Api) -> None:
        self._api, self._output, self._read_at = api, WorkerOutput(), time.monotonic()
        self._newest: dict[str, str] = {}
        """For each pod, the time of the last line that was shown."""

    def relay_new_lines(self, pods: list[Manifest]) -> None:
        now = time.monotonic()
        seconds = math.ceil(now - self._read_at) + _LOG_OVERLAP_SECONDS
        for pod in pods:
            if pod_status.index(pod) == 0 and pod["status"]["phase"] in ("Running", "Succeeded"):
                name = pod["metadata"]["name"]
                newest = self._newest.get(name, "")
                for stamp, line in self._api.log(name, since_seconds=seconds):
                    if stamp > newest:
                        self._output.relay(line)
                        self._newest[name] = stamp
        self._read_at = now
