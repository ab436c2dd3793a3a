"""Compiles the graph to a Kubeflow Pipelines v2 pipeline, through `kfp.dsl`.

The YAML holds the graph's shape and the job, and no executor's settings: each step builds the graph again from the
job. So a pipeline that one TFX stack compiled runs in an image of the other.
"""

# No `from __future__ import annotations`: kfp reads the annotations of a pipeline's function as types.
import inspect
import json
import re
from typing import Any

import yaml
from google.protobuf import json_format
from kfp import dsl

from refit_models.core.errors import InputError
from refit_pipelines.job.kubeflow import TRAINING_STEPS, StepConfig
from refit_pipelines.kubeflow import pods
from refit_pipelines.kubeflow.placement import Placement
from refit_pipelines.kubeflow.step import LAST, WORKERS_VARIABLE, escaped_json
from refit_pipelines.runner import graph

_TYPES = {"Examples": dsl.Dataset, "Model": dsl.Model}
_SHOWN = {"metrics": dsl.Metrics, "report": dsl.HTML}
"""The last step's outputs that Kubeflow's UI draws."""
_PARAMETERS = ("root", "data", "job")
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
    """The job's pipeline as YAML. The text is the same for the same job, image and libraries."""
    job, config = placement.job, placement.job.kubeflow
    if config.artifacts and not re.match(r"(minio|s3|gs)://[^/]", config.artifacts):
        raise InputError(
            "kubeflow.artifacts: Kubeflow takes only a bucket, as minio://BUCKET, s3://BUCKET or gs://BUCKET."
        )
    steps = {graph.step_name(step): step for step in graph.components(job, placement.root, placement.data)}
    pipeline = json_format.MessageToDict(_pipeline(placement, steps, image).pipeline_spec)
    # kfp 2.5 also makes the metrics an output of the whole pipeline, where 2.16 does not.
    pipeline["root"].pop("outputDefinitions", None)
    pipeline["root"]["dag"].pop("outputs", None)

    # `pods` says why these settings do not go through kfp.
    platform = {}
    for name in steps:
        pod = _launcher_pod(placement, image) if name in TRAINING_STEPS and placement.staging else placement.step(name)
        pipeline["root"]["dag"]["tasks"][name] |= pods.retry_policy(pod)
        pipeline["deploymentSpec"]["executors"][f"exec-{name}"]["container"] |= pods.container(pod)
        if extras := pods.kubernetes(pod, config.image_pull_secret):
            platform[f"exec-{name}"] = extras
    kubernetes = [{"platforms": {"kubernetes": {"deploymentSpec": {"executors": platform}}}}] if platform else []
    # Protobuf's maps have no fixed order, and `deploy` knows a pipeline by the digest of this text.
    return str(yaml.safe_dump_all([pipeline, *kubernetes], sort_keys=True, width=120))


def _pipeline(placement: Placement, steps: dict[str, Any], image: str) -> Any:
    """A KFP pipeline with a task for each TFX component. `steps` has them by name, in the order in which they run."""
    name, config = placement.job.name, placement.job.kubeflow
    embedded = escaped_json(placement.job.to_json(exclude={"kubeflow", "schedule"}))

    def pipeline(root: str = placement.root, data: str = placement.data, job: str = embedded) -> None:
        """Kubeflow's UI shows these words beside the parameters.

        Args:
            root: The registry: a URL, or a path on a volume.
            data: What the job's relative paths start from.
            job: The job, as JSON.
        """
        tasks: dict[str, Any] = {}  # by the id of the TFX component
        for step_name, step in steps.items():
            inputs = {
                _input_name(step, key): tasks[channel.producer_component_id].outputs[channel.output_key]
                for key, channel in step.inputs.items()
            }
            task = _component(step_name, step, image)(root=root, data=data, job=job, **inputs)
            task.after(*(tasks[node.id] for node in step.upstream_nodes))
            # Plan reads fresh data and the champion, and every other step follows from its output.
            tasks[step.id] = task.set_caching_options(False)

    about = f"Retrains {name}, and ships it if it is no worse."
    return dsl.pipeline(pipeline, name=name, description=about, pipeline_root=config.artifacts)


def _component(name: str, step: Any, image: str) -> Any:
    """A KFP component that has the artifacts of a TFX component, and whose container calls `run_step`."""
    inputs = {_input_name(step, key): _TYPES.get(one.type_name, dsl.Artifact) for key, one in step.inputs.items()}
    outputs = {key: _TYPES.get(one.type_name, dsl.Artifact) for key, one in step.outputs.items()}
    outputs |= _SHOWN if name == LAST else {}
    signature = [f"{key}: Input[Artifact]" for key in inputs] + [f"{key}: Output[Artifact]" for key in outputs]
    taken = ", ".join(f"{key}={_input_name(step, key)}" for key in step.inputs)
    made = ", ".join(f"{key}={key}" for key in outputs)
    source = _FUNCTION.format(name=name, signature=", ".join(signature), inputs=taken, outputs=made)

    def container(*_: Any) -> Any:
        arguments = ["--executor_input", "{{$}}", "--function_to_execute", "step"]
        return dsl.ContainerSpec(image, ["sh", "-ec", _SHELL, source], arguments)

    # kfp reads a component's name and interface from its function.
    types: dict[str, Any] = dict.fromkeys(_PARAMETERS, str)
    types |= {key: dsl.Input[kind] for key, kind in inputs.items()}
    types |= {key: dsl.Output[kind] for key, kind in outputs.items()}
    usual = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(key, usual, annotation=kind) for key, kind in types.items()]
    container.__name__ = name
    container.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return dsl.container_component(container)


def _input_name(step: Any, key: str) -> str:
    """An input's name in KFP. Unlike TFX, it has one set of names for a step's inputs, outputs and parameters."""
    return f"input_{key}" if key in (*step.outputs, *_PARAMETERS) else key


def _launcher_pod(placement: Placement, image: str) -> StepConfig:
    """The pod of a training step that has workers.

    It only copies and waits, so the cores and accelerators go to them.
    """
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
    return own.model_copy(update=small | {"env": own.env | {WORKERS_VARIABLE: escaped_json(json.dumps(launcher))}})
