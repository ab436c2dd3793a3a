"""Hands the workers to Kubernetes as an Indexed Job, which restarts them, limits their time and cleans up."""

from __future__ import annotations

import contextlib
import secrets
import signal
import sys
import time

from refit_components.runtime import progress
from refit_components.runtime.launcher.arguments import WorkerArguments
from refit_components.runtime.launcher.launch import WORKER_MODULE, Launcher
from refit_components.runtime.storage import Store
from refit_pipelines.job.kubeflow import DEADLINE_HOURS, StepConfig
from refit_pipelines.kubeflow.workers import manifests
from refit_pipelines.kubeflow.workers.api import Api, Unavailable
from refit_pipelines.kubeflow.workers.staging import staged
from refit_pipelines.kubeflow.workers.watching import POLL_SECONDS, raise_if_failed, watch

_LABEL = "refit/training"
_LEAVING_SECONDS = 120.0


class KubernetesLauncher(Launcher):
    """All but `training` is in the compiled pipeline."""

    job: str
    image: str
    pod: StepConfig
    staging: str
    """A bucket's URL, or a folder on one of the pod's volumes."""
    start_minutes: float
    deadline_hours: float = DEADLINE_HOURS
    training: str
    """The same in each try of the step, and in no other run."""

    def train(self, arguments: WorkerArguments) -> None:
        api, staging = Api(), Store(f"{self.staging}/{self.job}/work/staging", "kubeflow.staging")
        self._delete_jobs(api)  # the chief of a try that was killed may still be writing checkpoints
        previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            with staged(arguments, staging, self.training) as folder:
                self._run(api, folder)
        finally:
            signal.signal(signal.SIGTERM, previous)

    def _run(self, api: Api, folder: str) -> None:
        # Never the name of an earlier Job, whose addresses DNS may remember. NAME-INDEX must fit in 63 characters.
        name = f"refit-{self.job[:36].rstrip('-')}-{secrets.token_hex(4)}"
        labels = {"app.kubernetes.io/part-of": "refit", _LABEL: self.training}
        container = {"image": self.image, "command": ["python3", "-m", WORKER_MODULE, folder]}
        template = manifests.pod(name, labels, self.workers, container, self.pod, own := api.own_pod())
        try:
            job = api.create_job(manifests.job(name, labels, self.workers, self.deadline_hours, template, own))
            api.create_service(manifests.service(job))
            ended = watch(api, name, self.start_minutes)
        except BaseException:
            # The Job goes with its owner, but Kubeflow keeps the pod of a step that has failed or was stopped.
            with contextlib.suppress(Unavailable):
                api.delete_jobs(f"{_LABEL}={self.training}")
            raise
        raise_if_failed(api, ended)

    def _delete_jobs(self, api: Api) -> None:
        """Deletes this training's Jobs, and waits for their pods to go. Those of a lost node never do."""
        selector, deadline = f"{_LABEL}={self.training}", time.monotonic() + _LEAVING_SECONDS
        api.delete_jobs(selector)
        while left := api.pods(selector):
            if time.monotonic() > deadline:
                progress.warn(f"The pod {left[0]['metadata']['name']} was deleted, but has not ended.")
                return
            time.sleep(POLL_SECONDS)
