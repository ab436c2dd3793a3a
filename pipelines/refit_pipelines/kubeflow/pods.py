"""A step's resources, retries, secrets and volumes, as the fields of a compiled pipeline.

They are written here, and not by the setters of kfp's tasks, which cannot say what a job needs. `set_retry` cuts the
time for retries to an hour, in kfp 2.5 and 2.16 alike, and the kfp-kubernetes that goes with kfp 2.5 has neither
tolerations nor pull secrets.

Resources, secrets and volumes use the fields that KFP 2.0 had. Later back ends still read them, while earlier ones
refuse the newer spellings.
"""

from __future__ import annotations

from typing import Any

from refit_components.runtime.requirements import REQUIRED_DEVICE
from refit_models.core.errors import InputError
from refit_pipelines.job.kubeflow import StepConfig

_LONGEST_LABEL = 63


def accelerator(step: StepConfig) -> dict[str, int]:
    """The step's accelerator, as the name of its resource and its count. Empty if it has none."""
    resource = step.accelerator or ("nvidia.com/gpu" if step.gpus else "google.com/tpu")
    return {resource: count} if (count := step.gpus or step.tpus) else {}


def tolerations(step: StepConfig) -> list[dict[str, str]]:
    return [{"key": key, "operator": "Exists"} for key in step.tolerations]


def environment(step: StepConfig) -> list[dict[str, str]]:
    """The step's environment variables that are no secrets."""
    device = {REQUIRED_DEVICE: "GPU" if step.gpus else "TPU"} if step.gpus or step.tpus else {}
    return [{"name": name, "value": value} for name, value in (device | step.env).items()]


def secret_keys(step: StepConfig) -> list[tuple[str, ...]]:
    """Each variable that is a secret, with the name of its Secret and its key there."""
    return [(variable, *source.split("/")) for variable, source in step.secrets.items()]


def container(step: StepConfig) -> dict[str, Any]:
    """The `resources` and `env` of the step's container. KFP counts memory in units of 10⁹ bytes."""
    gigabytes = step.memory / 1e9
    resources: dict[str, Any] = {"cpuRequest": step.cpu, "memoryRequest": gigabytes, "memoryLimit": gigabytes}
    for resource, count in accelerator(step).items():
        resources["accelerator"] = {"type": resource, "count": str(count)}
    return {"resources": resources, "env": environment(step)}


def retry_policy(step: StepConfig) -> dict[str, Any]:
    """The `retryPolicy` of the step's task, if it is to be retried."""
    # Argo counts the maximum from the first attempt's start, so KFP's usual hour would cut long training short.
    backoff = {"backoffDuration": "30s", "backoffFactor": 2, "backoffMaxDuration": f"{7 * 86400}s"}
    return {"retryPolicy": {"maxRetryCount": step.retries, **backoff}} if step.retries else {}


def kubernetes(step: StepConfig, image_pull_secret: str | None) -> dict[str, Any]:
    """The step's `KubernetesExecutorConfig`."""
    _require_volume_names([*step.secret_files.values(), *step.volumes.values()])
    fields: dict[str, Any] = {
        "secretAsEnv": [
            {"secretName": name, "keyToEnv": [{"secretKey": key, "envVar": variable}]}
            for variable, name, key in secret_keys(step)
        ],
        "secretAsVolume": [{"secretName": name, "mountPath": path} for path, name in step.secret_files.items()],
        "pvcMount": [{"constant": claim, "mountPath": path} for path, claim in step.volumes.items()],
        "nodeSelector": step.node_selector and {"labels": step.node_selector},
        "tolerations": tolerations(step),
        "imagePullSecret": image_pull_secret and [{"secretName": image_pull_secret}],
    }
    return {key: value for key, value in fields.items() if value}


def _require_volume_names(names: list[str]) -> None:
    """Refuses a claim or Secret whose name is repeated or is no DNS label. KFP names a pod's volumes after them."""
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"A step mounts {name!r} twice, under `volumes` or `secret_files`; Kubeflow allows once.")
        if "." in name or len(name) > _LONGEST_LABEL:
            raise InputError(
                f"Kubeflow cannot mount {name!r}: under `volumes` and `secret_files`, a name has no dots and at most "
                f"{_LONGEST_LABEL} characters."
            )
