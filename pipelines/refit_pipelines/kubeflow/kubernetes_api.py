"""The few calls to Kubernetes that a training step makes, as its pod's service account.

`kubernetes/overlays/kubeflow/role.yaml` grants the rights for them.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import urllib3
from kubernetes.client import ApiClient, ApiException, BatchV1Api, Configuration, CoreV1Api
from kubernetes.config import ConfigException, incluster_config

from refit_components.runtime import progress
from refit_models.core.errors import InputError

Manifest = dict[str, Any]
_REQUEST_SECONDS = 20


class Unavailable(RuntimeError):
    """The API server did not answer, or is overloaded. The same call may work later."""


class Api:
    """A client for the namespace of this pod. It takes and returns manifests as plain dicts."""

    def __init__(self) -> None:
        configuration = Configuration()
        try:
            incluster_config.load_incluster_config(configuration)
        except ConfigException as error:
            raise InputError(f"kubeflow.workers needs a pod with its service account's token. {error}") from None
        client = ApiClient(configuration)
        self._batch, self._core = BatchV1Api(client), CoreV1Api(client)
        self.namespace = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()

    def own_pod(self) -> Manifest:
        return self._call(self._core.read_namespaced_pod, name=os.environ["KFP_POD_NAME"])

    def pods(self, selector: str) -> list[Manifest]:
        return list(self._call(self._core.list_namespaced_pod, label_selector=selector)["items"])

    def log(self, pod: str, **limits: int) -> list[tuple[str, str]]:
        """A pod's whole lines, each as its time, in a form that sorts, and its text.

        A pod that is gone, or on a lost node, has none.
        """
        try:
            text = self._request(self._core.read_namespaced_pod_log, name=pod, timestamps=True, **limits)
        except ApiException as error:
            if error.status == 403:
                raise _explained(error) from None
            return []
        *whole_lines, _ = text.decode(errors="replace").split("\n")
        return [line.partition(" ")[::2] for line in whole_lines]

    def job(self, name: str) -> Manifest:
        return self._call(self._batch.read_namespaced_job, name=name)

    def create_job(self, job: Manifest) -> Manifest:
        return self._call(self._batch.create_namespaced_job, body=job, field_validation="Strict")

    def create_service(self, service: Manifest) -> None:
        self._call(self._core.create_namespaced_service, body=service, field_validation="Strict")

    def delete_jobs(self, selector: str) -> None:
        """Deletes the Jobs with all that they own. By default Kubernetes would leave a Job's pods running."""
        delete = self._batch.delete_collection_namespaced_job
        self._call(delete, label_selector=selector, propagation_policy="Background")

    def _call(self, method: Callable[..., Any], **arguments: Any) -> Manifest:
        try:
            return dict(json.loads(self._request(method, **arguments)))
        except ApiException as error:
            raise _explained(error) from None

    def _request(self, method: Callable[..., Any], **arguments: Any) -> bytes:
        try:
            # Plain JSON, since the client's own models drop the fields that are newer than it is.
            reply = method(
                namespace=self.namespace, _preload_content=False, _request_timeout=_REQUEST_SECONDS, **arguments
            )
            body = bytes(reply.data)
        except urllib3.exceptions.HTTPError as error:
            raise Unavailable(f"Kubernetes does not answer: {error}") from None
        if warning := reply.headers.get("Warning"):
            progress.warn(f"Kubernetes warns of the workers: {warning}")
        return body


def _explained(error: ApiException) -> Exception:
    """The error to raise for the API server's answer, with the remedy if the user has one."""
    try:
        message = json.loads(error.body)["message"]
    except (TypeError, ValueError, KeyError):
        message = error.reason
    if error.status == 429 or not 400 <= error.status < 500:
        return Unavailable(f"Kubernetes does not answer: {message}")
    if error.status == 404:
        return RuntimeError(f"Somebody has deleted what the workers need: {message}.")
    if error.status == 403 and " cannot " in message:
        remedy = "Apply kubernetes/overlays/kubeflow, and set kubeflow.service_account to refit."
    else:
        remedy = "Check kubeflow.steps.train against the namespace's quotas and policies."
    return InputError(f"Kubernetes refused the workers: {message}. {remedy}")
