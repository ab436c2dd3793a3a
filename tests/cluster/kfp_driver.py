"""Stands in for KFP's driver and for Argo: it makes a real pod of each step of a compiled pipeline."""

import json
import uuid
from pathlib import Path

import yaml

from tests.cli import refit
from tests.cluster.cluster import POD_IMAGE, RESTRICTED_CONTAINER, RESTRICTED_POD
from tests.kubeflow import backend

_LAUNCHER = Path(__file__).with_name("kfp_launcher.py").read_text()


class Run:
    """One run of the job's pipeline. With `made`, it takes over the artifacts of another run."""

    def __init__(self, namespace, job, made=None):
        package = job.with_name("pipeline.yaml")
        assert "Set kubeflow" not in refit("compile", job, "--image", POD_IMAGE, "--output", package).stderr
        self._spec, platform = yaml.safe_load_all(package.read_text())
        self._platform = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
        self._tasks = {name: rest for name, *rest in backend.tasks_in_order(self._spec)}
        self._namespace, self._calls, self.made = namespace, {}, dict(made or {})
        self._root = f"{self._spec['defaultPipelineRoot']}/{uuid.uuid4().hex}"

    @property
    def steps(self):
        return list(self._tasks)

    def start(self, step):
        """The name of the step's pod."""
        task, component, container = self._tasks[step]
        call = backend.executor_input(self._spec, task, component, self.made, f"{self._root}/{step}", {})
        call["outputs"]["outputFile"] = "/tmp/kfp_outputs/output_metadata.json"
        arguments = [json.dumps(call) if word == "{{$}}" else word for word in container["args"]]
        pod = f"{step}-{uuid.uuid4().hex[:6]}"
        self._namespace.create("Pod", pod, spec=_pod(container, arguments, self._platform[component["executorLabel"]]))
        self._calls[pod] = step, call
        return pod

    def finish(self, pod):
        """Waits for the pod to succeed, and gives its log."""
        code, log = self._namespace.ended(pod), self._namespace.log(pod)
        assert code == 0, log[-6000:]
        step, call = self._calls[pod]
        self.made[step] = backend.published(call, json.loads(log.splitlines()[-1]))
        return log

    def run(self, step):
        return self.finish(self.start(step))


def _pod(container, arguments, platform):
    env = [*container["env"], {"name": "KFP_POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
    for secret in platform.get("secretAsEnv", ()):
        for key in secret["keyToEnv"]:
            source = {"secretKeyRef": {"name": secret["secretName"], "key": key["secretKey"]}}
            env.append({"name": key["envVar"], "valueFrom": source})
    volumes = {"/s3": {"name": "s3-scratch", "emptyDir": {}}} | {
        mount["mountPath"]: {"name": mount["constant"], "persistentVolumeClaim": {"claimName": mount["constant"]}}
        for mount in platform.get("pvcMount", ())
    }
    wanted = container["resources"]
    main = {
        "name": "main",
        "image": container["image"],
        "command": ["python3", "-c", _LAUNCHER, *container["command"]],
        "args": arguments,
        "env": env,
        "resources": {
            "requests": {"cpu": wanted["cpuRequest"]},
            "limits": {"memory": int(wanted["memoryLimit"] * 1e9)},
        },
        "volumeMounts": [{"name": volume["name"], "mountPath": path} for path, volume in volumes.items()],
        "securityContext": RESTRICTED_CONTAINER,
    }
    return {
        "containers": [main],
        "volumes": list(volumes.values()),
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "serviceAccountName": "refit",
        "securityContext": RESTRICTED_POD,
    }
