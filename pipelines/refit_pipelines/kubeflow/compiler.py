"""Writes the graph as a KFP v2 pipeline.

The YAML holds the graph's shape and the job, and no executor's settings: each step builds the graph again from the
job. So a pipeline that one TFX stack compiled runs in an image of the other.
"""

from __future__ import annotations

import json
import re
from importlib import metadata
from typing import Any

import yaml

from refit_models.core.errors import InputError
from refit_pipelines.job.kubeflow import TRAINING_STEPS, StepConfig
from refit_pipelines.kubeflow import pods
from refit_pipelines.kubeflow.placement import Placement
from refit_pipelines.kubeflow.step import LAST, WORKERS_VARIABLE, inert
from refit_pipelines.runner import graph

_TYPES = {"Examples": "system.Dataset", "Model": "system.Model"}
_SHOWN = {"metrics": "system.Metrics", "report": "system.HTML"}
"""The last step's outputs that Kubeflow's UI draws."""
_PARAMETERS = {
    "root": "The registry: a URL, or a path on a volume.",
    "data": "What the job's relative paths start from.",
    "job": "The job, as JSON.",
}
# How KFP runs a Python function: the source is $0, and the rest is for its executor.
_SHELL = """folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
printf %s "$0" > "$folder/refit_step.py"
_KFP_RUNTIME=true python3 -m kfp.dsl.executor_main --component_module_path "$folder/refit_step.py" "$@"
"""
_FUNCTION = """from kfp.dsl import Artifact, Input, Output
from refit_pipelines.kubeflow.step import run_step

def step(job: str, root: str, data: str, {signature}):
    run_step("{name}", job, root, data, dict({inputs}), dict({outputs}))
"""


def pipeline_yaml(placement: Placement, image: str) -> str:
    """The same text for the same job, image and Refit."""
    job, config = placement.job, placement.job.kubeflow
    if config.artifacts and not re.match(r"(minio|s3|gs)://[^/]", config.artifacts):
        raise InputError(
            "kubeflow.artifacts: Kubeflow takes only a bucket, as minio://BUCKET, s3://BUCKET or gs://BUCKET."
        )
    steps = {graph.step_name(step): step for step in graph.components(job, placement.root, placement.data)}
    names = {step.id: name for name, step in steps.items()}
    tasks, components, executors, platform = {}, {}, {}, {}
    for name, step in steps.items():
        inputs, outputs = (
            {key: _TYPES.get(channel.type_name, "system.Artifact") for key, channel in side.items()}
            for side in (step.inputs, step.outputs)
        )
        outputs |= _SHOWN if name == LAST else {}
        pod = _launcher_pod(placement, image) if name in TRAINING_STEPS and placement.staging else placement.step(name)
        tasks[name] = _task(name, step, names) | pods.retry_policy(pod)
        components[f"comp-{name}"] = {
            "executorLabel": f"exec-{name}",
            "inputDefinitions": {"parameters": {key: {"parameterType": "STRING"} for key in _PARAMETERS}}
            | _artifacts(inputs),
            "outputDefinitions": _artifacts(outputs),
        }
        container = {"image": image, **_command(name, inputs, outputs), **pods.container(pod)}
        executors[f"exec-{name}"] = {"container": container}
        if extras := pods.kubernetes(pod, config.image_pull_secret):
            platform[f"exec-{name}"] = extras

    embedded = inert(job.to_json(exclude={"kubeflow", "schedule"}))
    defaults = {"root": placement.root, "data": placement.data, "job": embedded}
    parameters = {
        key: {"parameterType": "STRING", "description": about, "defaultValue": defaults[key], "isOptional": True}
        for key, about in _PARAMETERS.items()
    }
    pipeline = {
        "pipelineInfo": {"name": job.name, "description": f"Retrains {job.name}, and ships it if it is no worse."},
        "schemaVersion": "2.1.0",
        "sdkVersion": f"refit-{metadata.version('tfx-refit')}",
        **({"defaultPipelineRoot": config.artifacts} if config.artifacts else {}),
        "root": {"inputDefinitions": {"parameters": parameters}, "dag": {"tasks": tasks}},
        "components": components,
        "deploymentSpec": {"executors": executors},
    }
    kubernetes = [{"platforms": {"kubernetes": {"deploymentSpec": {"executors": platform}}}}] if platform else []
    return str(yaml.safe_dump_all([pipeline, *kubernetes], sort_keys=False, width=120))


def _launcher_pod(placement: Placement, image: str) -> StepConfig:
    """The pod of a `train` that has workers. It only copies and waits, so the cores and accelerators go to them."""
    config, usual = placement.job.kubeflow, StepConfig()
    train, own = config.step("train"), placement.step("train")
    launcher = {
        "workers": config.workers,
        "job": placement.job.name,
        "image": image,
        "pod": train.model_dump(mode="json"),
        "staging": placement.staging,
        "start_minutes": config.start_minutes,
        "deadline_hours": config.deadline_hours,
    }
    small = {"cpu": min(train.cpu, usual.cpu), "memory": min(train.memory, usual.memory), "gpus": 0, "tpus": 0}
    return own.model_copy(update=small | {"env": own.env | {WORKERS_VARIABLE: inert(json.dumps(launcher))}})


def _task(name: str, step: Any, names: dict[str, str]) -> dict[str, Any]:
    sources = {
        key: {"producerTask": names[channel.producer_component_id], "outputArtifactKey": channel.output_key}
        for key, channel in step.inputs.items()
    }
    after = {source["producerTask"] for source in sources.values()} | {names[node.id] for node in step.upstream_nodes}
    return {
        "taskInfo": {"name": name},
        "componentRef": {"name": f"comp-{name}"},
        "dependentTasks": sorted(after),
        # Plan reads fresh data and the champion, and every other step follows from its output.
        "cachingOptions": {"enableCache": False},
        "inputs": {
            "parameters": {key: {"componentInputParameter": key} for key in _PARAMETERS},
            "artifacts": {key: {"taskOutputArtifact": source} for key, source in sources.items()},
        },
    }


def _artifacts(types: dict[str, str]) -> dict[str, Any]:
    typed = {key: {"artifactType": {"schemaTitle": title, "schemaVersion": "0.0.1"}} for key, title in types.items()}
    return {"artifacts": typed}


def _command(name: str, inputs: dict[str, str], outputs: dict[str, str]) -> dict[str, list[str]]:
    signature = [f"{key}: Input[Artifact]" for key in inputs] + [f"{key}: Output[Artifact]" for key in outputs]
    taken, made = (", ".join(f"{key}={key}" for key in side) for side in (inputs, outputs))
    source = _FUNCTION.format(name=name, signature=", ".join(signature), inputs=taken, outputs=made)
    return {
        "command": ["sh", "-ec", _SHELL, source],
        "args": ["--executor_input", "{{$}}", "--function_to_execute", "step"],
    }
