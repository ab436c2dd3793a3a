"""Puts a compiled pipeline on a Kubeflow Pipelines server, on a schedule.

`connected` gives a client, `check_back_end` asks whether the server can run the job, and `Deployment` makes the
changes.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import kfp
import kfp_server_api
import urllib3

from refit_components.compat import last_content_type, server_tag
from refit_components.runtime import progress
from refit_models.core.errors import InputError
from refit_pipelines.job.config import Job
from refit_pipelines.job.kubeflow import KubeflowConfig, kubeflow_cron

TOKEN, COOKIES, TOKEN_FILE = "REFIT_KFP_TOKEN", "REFIT_KFP_COOKIES", "KF_PIPELINES_SA_TOKEN_PATH"
_HOW_TO_SIGN_IN = f"Set {TOKEN} to a bearer token, {TOKEN_FILE} to a file that holds one, or {COOKIES} to a session."
_OLDEST = (2, 3)  # before it, only root may create the folder into which the launcher copies artifacts
_RETRIES_ON_ERROR = (2, 17)  # its Argo ConfigMap sets `retryPolicy: OnError`, where Argo's default is `OnFailure`


@contextlib.contextmanager
def connected(host: str, namespace: str | None, ca_file: str | None) -> Iterator[Any]:
    """Yields a `kfp.Client`, and turns the server's refusals in the block into messages.

    The client also reads its own context file and variables, such as those for Google's IAP.
    """
    if not host.startswith(("http://", "https://")):
        raise InputError(f"--host {host}: give a URL, such as https://kubeflow.example.com/pipeline.")
    token_file = os.environ.get(TOKEN_FILE)
    if token_file and not os.access(token_file, os.R_OK):
        raise InputError(f"Cannot read {token_file}, which {TOKEN_FILE} names.")
    try:
        client = _Client(
            host=host,
            existing_token=os.environ.get(TOKEN, "").strip(),
            cookies=os.environ.get(COOKIES),
            credentials=kfp.client.ServiceAccountTokenVolumeCredentials() if token_file else None,
            ssl_ca_cert=ca_file,
        )
        # The client reads any page as an empty list.
        client.list_experiments(page_size=1, namespace=namespace)
        if "json" not in last_content_type(client):
            raise InputError(f"{host} answers with a page, perhaps to sign in, and not as an API. {_HOW_TO_SIGN_IN}")
        yield client
    except urllib3.exceptions.MaxRetryError as error:
        raise InputError(f"Cannot reach {host}: {error.reason}. Check --host, and --ca-file for TLS.") from None
    except kfp_server_api.ApiException as error:
        said = f"{host} answered {error.status} {error.reason}{_detail(error.body)}."
        if error.status in (401, 403):
            raise InputError(f"{said} {_HOW_TO_SIGN_IN} Check kubeflow.namespace too.") from None
        if error.status == 404:
            raise InputError(f"{said} It needs Kubeflow Pipelines 2; a full Kubeflow has it at /pipeline.") from None
        raise (InputError if 400 <= error.status < 500 else RuntimeError)(said) from None


def check_back_end(client: Any, config: KubeflowConfig) -> None:
    """Refuses a server that cannot run the image.

    If the job sets `retries`, warns of the failures that it will not cover.
    """
    tag = server_tag(client)
    if not (found := re.match(r"v?(\d+)\.(\d+)", tag)):
        progress.warn("The server does not tell its version. Refit needs Kubeflow Pipelines 2.3 or later.")
        return
    version = tuple(map(int, found.groups()))
    if version < _OLDEST:
        raise InputError(f"Kubeflow Pipelines {tag} can run a step only as root. Refit's image needs 2.3 or later.")
    if any(step.retries and "retries" in step.model_fields_set for step in (config, *config.steps.values())):
        missed = "a step that crashes" if version >= _RETRIES_ON_ERROR else "a pod that is deleted"
        progress.warn(f"With its stock settings, Kubeflow Pipelines {tag} does not retry {missed}.")


class Deployment:
    """A job on a server: an experiment, a pipeline and one recurring run, all with the job's name.

    Each method changes only what differs, and tells `say` what it did.
    """

    def __init__(self, client: Any, job: Job, say: Callable[[str], None]) -> None:
        self._client, self._job, self._say = client, job, say
        self._namespace = job.kubeflow.namespace or client.get_user_namespace() or None
        found = _named(job.name, "experiments", client.list_experiments, namespace=self._namespace)
        self._experiment = found[0].experiment_id if found else None

    def upload(self, pipeline_yaml: str) -> dict[str, Any]:
        """Uploads the pipeline unless it is there, and returns the arguments that start a run of it.

        A version is named for its contents, which is how an unchanged one is recognized.
        """
        client, name, config = self._client, self._job.name, self._job.kubeflow
        self._experiment = self._experiment or client.create_experiment(name, namespace=self._namespace).experiment_id
        title = f"{name}-{_digest(pipeline_yaml)}"
        with tempfile.TemporaryDirectory() as folder:
            package = Path(folder, f"{name}.yaml")
            package.write_text(pipeline_yaml, encoding="utf-8")
            pipelines = _named(name, "pipelines", client.list_pipelines, namespace=self._namespace)
            pipeline = (pipelines or [client.upload_pipeline(str(package), name, namespace=self._namespace)])[0]
            scope = {"pipeline_id": pipeline.pipeline_id}
            versions = _named(title, "pipeline_versions", client.list_pipeline_versions, **scope)
            version = (versions or [client.upload_pipeline_version(str(package), title, **scope)])[0]
        self._say(f"Pipeline version {title} {'is there already' if versions else 'was uploaded'}.")
        return scope | {
            "version_id": version.pipeline_version_id,
            "experiment_id": self._experiment,
            "service_account": config.service_account,
            "pipeline_root": config.artifacts,
        }

    def schedule(self, start: dict[str, Any], schedule: str) -> None:
        """Makes the recurring run start the pipeline on this schedule.

        KFP cannot edit a recurring run, so a new one replaces it, and is paused if that was.
        """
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
        """Starts one run."""
        name = f"{self._job.name}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"
        self._say(f"Run {name} has started, with the id {self._client.run_pipeline(job_name=name, **start).run_id}.")

    def switch(self, on: bool) -> None:
        """Resumes or pauses the recurring run."""
        if not (runs := self._recurring_runs()):
            raise InputError(f"The server has no recurring run {self._job.name}; deploy it first, with --image.")
        for run in runs:
            if on == (run.status == "DISABLED"):
                (self._client.enable_recurring_run if on else self._client.disable_recurring_run)(run.recurring_run_id)
        self._say(f"The recurring run {self._job.name} is {'on' if on else 'paused'}.")

    def remove(self) -> None:
        """Deletes the recurring run. The pipeline's versions stay, since the UI draws past runs from them."""
        for run in (runs := self._recurring_runs()):
            self._client.delete_recurring_run(run.recurring_run_id)
        self._say(f"The recurring run {self._job.name} {'was removed' if runs else 'is not there'}.")

    def _recurring_runs(self) -> list[Any]:
        if not self._experiment:
            return []
        listing = self._client.list_recurring_runs
        return _named(self._job.name, "recurring_runs", listing, experiment_id=self._experiment)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


class _Client(kfp.Client):
    def get_kfp_healthz(self, sleep_duration: int = 0) -> Any:
        """The stock client waits 25 s on a refused token and then hides the reason. The next request will tell."""
        try:
            return super().get_kfp_healthz(sleep_duration)
        except TimeoutError:
            return kfp_server_api.V2beta1GetHealthzResponse()


def _detail(body: str | bytes | None) -> str:
    """The server's own words in the body of a refusal, if it has any."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        reply = json.loads(body or "")
        return f": {reply['message'] if 'message' in reply else reply['error_message']}".rstrip(".")
    return ""


def _named(name: str, field: str, list_page: Callable[..., Any], **scope: Any) -> list[Any]:
    """The items with this name, from every page of a listing. `field` is the reply's list."""
    found, token = [], ""
    while True:
        page = list_page(page_token=token, page_size=100, **scope)
        found += [item for item in getattr(page, field) or () if item.display_name == name]
        if not (token := page.next_page_token):
            return found
