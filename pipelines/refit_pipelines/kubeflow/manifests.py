"""The Kubernetes manifests of a training's workers: the Job that runs them, and the Service by which they meet."""

from __future__ import annotations

import json
import math
import os
from typing import Any

from refit_components.runtime.launcher import FAILED, REFUSED
from refit_pipelines.job.kubeflow import StepConfig
from refit_pipelines.kubeflow.kubernetes_api import Manifest
from refit_pipelines.kubeflow.pods import accelerator, environment, secret_keys, tolerations

INDEX = "batch.kubernetes.io/job-completion-index"
WORKER = "worker"
_PORT = 2222
_RESTARTS = 6  # of each worker; one that comes back before the others have ended needs two for one loss
_KEPT_SECONDS = 600  # after the Job's end, so that its logs can be read


def job(
    name: str, labels: dict[str, str], workers: int, deadline_hours: float, template: Manifest, step_pod: Manifest
) -> Manifest:
    """An Indexed Job with a pod for each worker. The step's pod owns it, so it is deleted with that.

    A worker that loses another ends too, so after a loss the Job replaces them all.
    """
    final = {"containerName": WORKER, "operator": "In", "values": [REFUSED, FAILED]}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels, "ownerReferences": [_owner("v1", "Pod", step_pod)]},
        "spec": {
            "completionMode": "Indexed",
            "completions": workers,
            "parallelism": workers,
            "successPolicy": {"rules": [{"succeededIndexes": "0"}]},  # the chief writes the model
            "podFailurePolicy": {"rules": [{"action": "FailJob", "onExitCodes": final}]},
            "podReplacementPolicy": "Failed",  # never two pods for one worker
            "backoffLimitPerIndex": _RESTARTS,
            "maxFailedIndexes": 0,
            "activeDeadlineSeconds": math.ceil(deadline_hours * 3600),
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": template,
        },
    }


def pod(
    name: str, labels: dict[str, str], workers: int, container: Manifest, step: StepConfig, step_pod: Manifest
) -> Manifest:
    """The template of a worker's pod, with the identity of the step's pod.

    `container` has the image and the command.
    """
    volumes, mounts = _volumes(step)
    container = container | {
        "name": WORKER,
        "env": _environment(step) + _tf_config(name, workers),
        "resources": _resources(step),
        "volumeMounts": mounts,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    # They write in the step's folders, and the step deletes what they wrote.
    user = {"runAsUser": os.getuid(), "runAsGroup": os.getgid(), "runAsNonRoot": os.getuid() != 0}
    spec = {
        "containers": [container],
        "volumes": volumes,
        "subdomain": name,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,  # a worker has nothing to save, and as process 1 it ignores SIGTERM
        "serviceAccountName": step_pod["spec"]["serviceAccountName"],
        "automountServiceAccountToken": False,
        "imagePullSecrets": step_pod["spec"].get("imagePullSecrets", []),
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}
        | step_pod["spec"].get("securityContext", {})
        | user,
        "nodeSelector": step.node_selector,
        "tolerations": tolerations(step),
    }
    # Kubeflow's namespaces inject Istio's sidecar, which would keep a pod running after its worker has ended.
    return {"metadata": {"labels": labels | {"sidecar.istio.io/inject": "false"}}, "spec": spec}


def service(created_job: Manifest) -> Manifest:
    """A headless Service, which gives each pod the name JOB-INDEX.JOB. It is deleted with the Job."""
    name, labels = created_job["metadata"]["name"], created_job["metadata"]["labels"]
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "labels": labels, "ownerReferences": [_owner("batch/v1", "Job", created_job)]},
        "spec": {
            "clusterIP": "None",
            "selector": {"job-name": name},
            "publishNotReadyAddresses": True,
            "ports": [{"name": "collectives", "port": _PORT}],
        },
    }


def _owner(version: str, kind: str, owner: Manifest) -> Manifest:
    return {"apiVersion": version, "kind": kind, "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}


def _tf_config(name: str, workers: int) -> list[Manifest]:
    """The variables that tell TensorFlow of all the workers, and which one this is."""
    cluster = json.dumps({"worker": [f"{name}-{index}.{name}:{_PORT}" for index in range(workers)]})
    task = '{"type": "worker", "index": $(JOB_COMPLETION_INDEX)}'
    # $(X) sees only the variables above it, and the Job controller would add the index last.
    return [
        {"name": "JOB_COMPLETION_INDEX", "valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['{INDEX}']"}}},
        {"name": "TF_CONFIG", "value": f'{{"cluster": {cluster}, "task": {task}}}'},
    ]


def _environment(step: StepConfig) -> list[Manifest]:
    return [
        *environment(step),
        *(
            {"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}
            for variable, name, key in secret_keys(step)
        ),
    ]


def _resources(step: StepConfig) -> Manifest:
    limits = {"memory": str(int(step.memory))} | {resource: str(count) for resource, count in accelerator(step).items()}
    return {"requests": limits | {"cpu": f"{round(step.cpu * 1000)}m"}, "limits": limits}


def _volumes(step: StepConfig) -> tuple[list[Manifest], list[Manifest]]:
    """The volumes and their mounts. A claim that is mounted twice is still one volume."""
    sources: dict[str, Any] = {path: {"secret": {"secretName": name}} for path, name in step.secret_files.items()}
    sources |= {path: {"persistentVolumeClaim": {"claimName": claim}} for path, claim in step.volumes.items()}
    listed = list(sources.values())
    names = {path: f"volume-{listed.index(source)}" for path, source in sources.items()}
    volumes = {names[path]: {"name": names[path], **source} for path, source in sources.items()}
    return list(volumes.values()), [{"name": name, "mountPath": path} for path, name in names.items()]
