"""Runs a compiled pipeline in this process, by the rules of KFP's open-source driver and launcher.

No step sees another's disk: only files go through the bucket, so empty folders are lost. Arguments pass through
Kubernetes' expansion of $$, and metadata is all that travels besides.
"""

import json
import shutil
from graphlib import TopologicalSorter
from pathlib import Path

import yaml
from kfp.dsl.executor import Executor


def tasks_in_order(spec):
    """Each task's name, its own spec, its component and its container."""
    tasks = spec["root"]["dag"]["tasks"]
    for name in TopologicalSorter({key: task.get("dependentTasks", ()) for key, task in tasks.items()}).static_order():
        component = spec["components"][tasks[name]["componentRef"]["name"]]
        yield name, tasks[name], component, spec["deploymentSpec"]["executors"][component["executorLabel"]]["container"]


def executor_input(spec, task, component, made, task_root, parameters):
    """`made` holds the earlier tasks' artifacts."""
    defaults = {key: about.get("defaultValue") for key, about in spec["root"]["inputDefinitions"]["parameters"].items()}
    values = {
        key: source["runtimeValue"]["constant"]
        if "runtimeValue" in source
        else (defaults | parameters)[source["componentInputParameter"]]
        for key, source in task["inputs"]["parameters"].items()
    }
    sources = {key: source["taskOutputArtifact"] for key, source in task["inputs"].get("artifacts", {}).items()}
    inputs = {key: {"artifacts": [made[at["producerTask"]][at["outputArtifactKey"]]]} for key, at in sources.items()}
    outputs = {
        key: {"artifacts": [{"name": f"{task_root}/{key}", "type": about["artifactType"], "uri": f"{task_root}/{key}"}]}
        for key, about in component["outputDefinitions"]["artifacts"].items()
    }
    return {
        "inputs": {"parameterValues": values, "artifacts": inputs},
        "outputs": {"artifacts": outputs, "outputFile": f"{task_root}/output_metadata.json"},
    }


def published(call, reply):
    replied = {key: listed["artifacts"][0] for key, listed in reply.get("artifacts", {}).items()}
    return {key: listed["artifacts"][0] | replied.get(key, {}) for key, listed in call["outputs"]["artifacts"].items()}


def run_pipeline(package, folder, **parameters):
    """Each task's artifacts. Their files stay under `folder`/bucket."""
    spec, made = next(yaml.safe_load_all(package.read_text())), {}
    pod, bucket = folder / "pod", folder / "bucket"
    for name, task, component, container in tasks_in_order(spec):
        call = executor_input(spec, task, component, made, pod / name, parameters)
        for listed in call["inputs"]["artifacts"].values():
            path = Path(listed["artifacts"][0]["uri"])
            _copy_files(bucket / path.relative_to(pod), path)
        (pod / name).mkdir(parents=True)
        argument = json.dumps(call).replace("$$", "$")
        assert "{{" not in argument and "$(" not in argument
        module = {}
        exec(container["command"][-1], module)
        Executor(json.loads(argument), module[container["args"][-1]]).execute()
        made[name] = published(call, json.loads(Path(call["outputs"]["outputFile"]).read_text()))
        _copy_files(pod / name, bucket / name)
        shutil.rmtree(pod)
    return made


def _copy_files(source, target):
    for file in filter(Path.is_file, source.rglob("*")):
        (target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target / file.relative_to(source))
