"""Starts workers on the API server of `scripts/check-kubernetes`, as the account `refit`. It has no node to run them.

Usage: real_server.py FOLDER, where FOLDER holds the `token`, `ca.crt` and `namespace` of a pod.
"""

import os
import sys
import time
from pathlib import Path

from kubernetes.config import incluster_config

from refit_components.runtime import progress
from refit_components.runtime.launcher.arguments import WorkerArguments
from refit_components.runtime.launcher.launch import train
from refit_models.errors import InputError
from refit_pipelines.kubeflow.workers.api import Api
from refit_pipelines.kubeflow.workers.launcher import KubernetesLauncher

folder = Path(sys.argv[1])
incluster_config.SERVICE_TOKEN_FILENAME = str(folder / "token")
incluster_config.SERVICE_CERT_FILENAME = str(folder / "ca.crt")
os.getuid = os.getgid = lambda: 10001  # the image's user

pod = {"gpus": 1, "secrets": {"KEY": "lake/key"}, "volumes": {str(folder): "refit"}, "tolerations": ["nvidia.com/gpu"]}
launcher = KubernetesLauncher(
    workers=2, job="a" * 60, image="refit", pod=pod, staging=str(folder), start_minutes=0.2, training="t"
)
paths = {key: str(folder / key) for key in ("transform_graph_path", "serving_model_dir", "model_run_dir")}
files = {"train_files": [f"{folder}/examples/Split-train/*"], "eval_files": []}
with progress.collected() as warnings:
    try:
        train(launcher, WorkerArguments(run_fn="a.b", base_model=None, custom_config={}, **files, **paths))
    except InputError as error:
        assert "worker 0 is pending" in str(error), error
    else:
        raise AssertionError("Workers cannot finish without a node.")
assert not warnings, warnings
assert not Api().pods("refit/training=t")
time.sleep(2)  # for the Service to follow its Job
