"""Starts the workers as an Indexed Job, watches its pods, and deletes it."""

from __future__ import annotations

import contextlib
import secrets
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from refit_components.runtime import progress
from refit_components.runtime.launcher.arguments import WorkerArguments
from refit_components.runtime.launcher.heartbeat import beat
from refit_components.runtime.launcher.launch import WORKER_MODULE, Launcher, Watch
from refit_components.runtime.launcher.worker import WATCH_HEARTBEAT
from refit_components.runtime.launcher.worker_logs import WorkerLog
from refit_models.errors import InputError
from refit_pipelines.job.kubeflow import StepConfig
from refit_pipelines.kubeflow.workers import manifests
from refit_pipelines.kubeflow.workers.api import Api, Unavailable
from refit_pipelines.kubeflow.workers.pod_status import PodStatus
from refit_pipelines.kubeflow.workers.staging import staged

_LABEL = "refit/training"
_POLL_SECONDS = 2.0
_LEAVING_SECONDS = 120.0


class KubernetesLauncher(Launcher):
    """All but `training` is in the compiled pipeline."""

    job: str
    image: str
    pod: StepConfig
    staging: str
    """A folder on one of the pod's volumes."""
    start_minutes: float
    training: str
    """The same in each try of the step, and in no other run."""

    @contextlib.contextmanager
    def shared(self, arguments: WorkerArguments) -> Iterator[tuple[Path, WorkerArguments]]:
        previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that cleanup runs
        try:
            self._delete_jobs(Api())  # the chief of a try that was killed may still be writing checkpoints
            with staged(arguments, Path(self.staging, self.job, "work", "staging", self.training)) as found:
                yield found
        finally:
            signal.signal(signal.SIGTERM, previous)

    @contextlib.contextmanager
    def running(self, folder: Path) -> Iterator[Watch]:
        # Never the name of an earlier Job, whose addresses DNS may remember. NAME-INDEX must fit in 63 characters.
        name = f"refit-{self.job[:36].rstrip('-')}-{secrets.token_hex(4)}"
        labels = {"app.kubernetes.io/part-of": "refit", _LABEL: self.training}
        container = {"image": self.image, "command": ["python3", "-m", WORKER_MODULE, str(folder), WATCH_HEARTBEAT]}
        for worker in range(self.workers):
            WorkerLog(folder, worker).path.touch()  # NFS shows another machine's new file up to a minute late
        api = Api()
        try:
            job = api.create_job(manifests.job(name, labels, self.workers, container, self.pod, api.own_pod()))
            api.create_service(manifests.service(job))
            progress.advance(0, None, f"waiting for the pods of the Job {name}")
            yield self._watch(api, name, folder)
        finally:
            try:
                self._delete_jobs(api)
            except Unavailable as error:  # no reason to lose a model, as the workers end without a heartbeat
                progress.warn(f"The Job {name} may be left for some minutes. {error}")

    def _watch(self, api: Api, name: str, folder: Path) -> Watch:
        status, due, deadline = PodStatus(self.workers), 0.0, time.monotonic() + 60 * self.start_minutes

        def watch() -> str | None:
            nonlocal due
            if time.monotonic() < due:
                return None
            beat(folder)
            with contextlib.suppress(Unavailable):  # the workers do not need the API server
                status.update(api.pods(f"job-name={name}"))
            due = time.monotonic() + _POLL_SECONDS
            if not status.loss() and time.monotonic() > deadline and (late := status.late()):
                raise InputError(
                    f"The workers did not all start within {self.start_minutes:g} minutes: {late}. See `kubectl get "
                    f"events --namespace {api.namespace} | grep {name}`. Ask for less in kubeflow.workers or "
                    "kubeflow.steps.train, make the volumes ReadWriteMany, or raise kubeflow.start_minutes."
                )
            return status.loss()

        return watch

    def _delete_jobs(self, api: Api) -> None:
        """Deletes this training's Jobs, and waits for their pods to go. Those of a lost node never do."""
        selector, deadline = f"{_LABEL}={self.training}", time.monotonic() + _LEAVING_SECONDS
        api.delete_jobs(selector)
        while left := api.pods(selector):
            if time.monotonic() > deadline:
                progress.warn(f"The pod {left[0]['metadata']['name']} was deleted, but has not ended.")
                return
            time.sleep(_POLL_SECONDS)
