"""A job on a Kubeflow server: an experiment, a pipeline and one recurring run, all with the job's name."""

from __future__ import annotations

import hashlib
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from refit_models.core.errors import InputError
from refit_pipelines.job.config import Job
from refit_pipelines.job.schedule import kubeflow_cron
from refit_pipelines.kubeflow.deploy.client import named


class Deployment:
    """Each method changes only what differs, and tells `say` what it did."""

    def __init__(self, client: Any, job: Job, say: Callable[[str], None]) -> None:
        self._client, self._job, self._say = client, job, say
        self._namespace = job.kubeflow.namespace or client.get_user_namespace() or None
        found = named(job.name, "experiments", client.list_experiments, namespace=self._namespace)
        self._experiment = found[0].experiment_id if found else None

    def upload(self, pipeline_yaml: str) -> dict[str, Any]:
        """The arguments that start a run of this pipeline. A version is named for its contents."""
        client, name, config = self._client, self._job.name, self._job.kubeflow
        self._experiment = self._experiment or client.create_experiment(name, namespace=self._namespace).experiment_id
        title = f"{name}-{_digest(pipeline_yaml)}"
        with tempfile.TemporaryDirectory() as folder:
            package = Path(folder, f"{name}.yaml")
            package.write_text(pipeline_yaml, encoding="utf-8")
            pipelines = named(name, "pipelines", client.list_pipelines, namespace=self._namespace)
            pipeline = (pipelines or [client.upload_pipeline(str(package), name, namespace=self._namespace)])[0]
            scope = {"pipeline_id": pipeline.pipeline_id}
            versions = named(title, "pipeline_versions", client.list_pipeline_versions, **scope)
            version = (versions or [client.upload_pipeline_version(str(package), title, **scope)])[0]
        self._say(f"Pipeline version {title} {'is there already' if versions else 'was uploaded'}.")
        return scope | {
            "version_id": version.pipeline_version_id,
            "experiment_id": self._experiment,
            "service_account": config.service_account,
            "pipeline_root": config.artifacts,
        }

    def schedule(self, start: dict[str, Any], schedule: str) -> None:
        """KFP cannot edit a recurring run, so a new one replaces it, and is paused if that was."""
        wanted = start | {"cron_expression": kubeflow_cron(schedule), "max_concurrency": 1, "no_catchup": True}
        # The server fills in defaults, so its copy of the settings cannot be compared with ours.
        description = f"Managed by refit deploy ({_digest(repr(sorted(wanted.items())))})"
        runs = self._recurring_runs()
        kept = next((run for run in runs if run.description == description), None)
        enabled = all(run.status != "DISABLED" for run in ([kept] if kept else runs))
        if not kept:  # first, so that a refusal leaves the old one at work
            self._client.create_recurring_run(
                job_name=self._job.name, description=description, enabled=enabled, **wanted
            )
        for run in runs:
            if run is not kept:
                self._client.delete_recurring_run(run.recurring_run_id)
        what = "is up to date" if kept else "was replaced" if runs else "was created"
        paused = "" if enabled else " It is paused; --resume starts it again."
        self._say(f"The recurring run {self._job.name} ({schedule}) {what}.{paused}")

    def run_now(self, start: dict[str, Any]) -> None:
        name = f"{self._job.name}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"
        self._say(f"Run {name} has started, with the id {self._client.run_pipeline(job_name=name, **start).run_id}.")

    def switch(self, on: bool) -> None:
        if not (runs := self._recurring_runs()):
            raise InputError(f"The server has no recurring run {self._job.name}; deploy it first, with --image.")
        for run in runs:
            if on == (run.status == "DISABLED"):
                (self._client.enable_recurring_run if on else self._client.disable_recurring_run)(run.recurring_run_id)
        self._say(f"The recurring run {self._job.name} is {'on' if on else 'paused'}.")

    def remove(self) -> None:
        """The pipeline's versions stay, since the UI draws past runs from them."""
        for run in (runs := self._recurring_runs()):
            self._client.delete_recurring_run(run.recurring_run_id)
        self._say(f"The recurring run {self._job.name} {'was removed' if runs else 'is not there'}.")

    def _recurring_runs(self) -> list[Any]:
        if not self._experiment:
            return []
        listing = self._client.list_recurring_runs
        return named(self._job.name, "recurring_runs", listing, experiment_id=self._experiment)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
