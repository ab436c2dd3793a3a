"""Containers on a Docker network that has no way out."""

import json
import subprocess
import time
import uuid

IMAGE, NODE_IMAGE = "refit:test", "refit-node:test"
"""scripts/build-test-images builds both."""


def docker(*arguments, input=None):
    """Its standard output."""
    done = subprocess.run(["docker", *map(str, arguments)], input=input, capture_output=True, text=True)
    assert done.returncode == 0, f"docker {' '.join(map(str, arguments))}\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
    return done.stdout


def wait_for(condition, what, seconds=600, pause=1):
    """What the condition gives, once that is true."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s for {what}."
        time.sleep(pause)
    return found


class Container:
    def __init__(self, name):
        self.name = name

    @property
    def address(self):
        (network,) = json.loads(docker("inspect", self.name))[0]["NetworkSettings"]["Networks"].values()
        return network["IPAddress"]

    def run(self, *command, input=None):
        """The standard output of another program in it."""
        return docker("exec", "--interactive", self.name, *command, input=input or "")

    def log(self):
        command = ["docker", "logs", self.name]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    def wait(self):
        """Its exit code."""
        return int(docker("wait", self.name))

    def kill(self):
        docker("kill", self.name)


class Network:
    """Closing it removes its containers."""

    def __init__(self):
        self.name, self._containers = f"refit-test-{uuid.uuid4().hex[:8]}", []
        docker("network", "create", "--internal", self.name)

    def start(self, host, program, *arguments, image=IMAGE, env=None, options=()):
        """The others reach it as `host`. `options` are more of `docker run`'s."""
        self._containers.append(name := f"{self.name}-{host}-{len(self._containers)}")
        variables = [f"--env={key}={value}" for key, value in ({"NO_GCE_CHECK": "true"} | (env or {})).items()]
        placed = ["--name", name, "--hostname", host, "--network", self.name, "--network-alias", host]
        docker(
            "run", "--detach", "--pull=never", *placed, *variables, *options, "--entrypoint", program, image, *arguments
        )
        return Container(name)

    def close(self):
        if self._containers:
            docker("rm", "--force", "--volumes", *self._containers)
        docker("network", "rm", self.name)
