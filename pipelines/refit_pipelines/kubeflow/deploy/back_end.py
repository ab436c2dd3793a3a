"""What a version of Kubeflow Pipelines can and cannot do for a job."""

from __future__ import annotations

import re
from typing import Any

from refit_components.compat.kfp import server_tag
from refit_components.runtime import progress
from refit_models.core.errors import InputError
from refit_pipelines.job.kubeflow import KubeflowConfig

_OLDEST = (2, 3)  # before it, only root may create the folder into which the launcher copies artifacts
_RETRIES_ON_ERROR = (2, 17)  # its Argo ConfigMap sets `retryPolicy: OnError`, where Argo's default is `OnFailure`


def check_back_end(client: Any, config: KubeflowConfig) -> None:
    """Refuses one that cannot run the image, and says which failures `retries` does not cover if the job sets it."""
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
