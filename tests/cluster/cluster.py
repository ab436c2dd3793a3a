"""Kubernetes, with its kubelet, in one container."""

import json
import subprocess
import uuid
from pathlib import Path

from tests.cluster.containers import IMAGE, NODE_IMAGE, docker, wait_for

POD_IMAGE = f"docker.io/library/{IMAGE}"
RESTRICTED_POD = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
RESTRICTED_CONTAINER = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_PAUSE_IMAGE = "localhost/pause:test"
_MANIFESTS = Path(__file__).parents[2] / "kubernetes"
_NODE_OPTIONS = [
    # Less than --privileged, which Docker refuses on a machine that withholds any capability.
    *(f"--cap-add={name}" for name in ("DAC_READ_SEARCH", "NET_ADMIN", "SYS_ADMIN", "SYS_PTRACE")),
    *(f"--security-opt={name}=unconfined" for name in ("apparmor", "seccomp", "systempaths")),
    "--cgroupns=private",
    "--init",
    "--tmpfs=/run",
    # Overlay file systems do not nest.
    *(f"--volume={folder}" for folder in ("/var/lib/containerd", "/var/lib/kubelet", "/var/lib/cluster", "/var/log")),
    "--volume=/volumes",
]


def start_node(network):
    node = network.start(
        "node", "start", image=NODE_IMAGE, options=[*_NODE_OPTIONS, f"--volume={_MANIFESTS}:/kubernetes:ro"]
    )
    ready = "kubectl wait --for=condition=Ready node/node >/dev/null 2>&1 && echo yes || true"
    wait_for(lambda: node.run("sh", "-c", ready), "the node", 240)
    with subprocess.Popen(
        ["docker", "exec", node.name, "tar", "-c", "/usr/bin/catatonit"], stdout=subprocess.PIPE
    ) as tar:
        command = ["docker", "import", '--change=ENTRYPOINT ["/usr/bin/catatonit", "-P"]', "-", _PAUSE_IMAGE]
        subprocess.run(command, stdin=tar.stdout, capture_output=True, check=True)
    with subprocess.Popen(["docker", "save", _PAUSE_IMAGE, IMAGE], stdout=subprocess.PIPE) as images:
        command = ["docker", "exec", "-i", node.name, "ctr", "--namespace=k8s.io", "images", "import", "-"]
        subprocess.run(command, stdin=images.stdout, capture_output=True, check=True)
    docker("rmi", _PAUSE_IMAGE)
    return node


class Namespace:
    """A new one, at the restricted Pod Security level. It has the Secret `refit-bucket`, and a free volume."""

    def __init__(self, node, bucket_env):
        self.node, self.name = node, f"team-{uuid.uuid4().hex[:6]}"
        self.volume = f"/volumes/{self.name}"
        """On the node."""
        level = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.create("Namespace", self.name, metadata={"labels": level})
        self.create("Secret", "refit-bucket", stringData=bucket_env)
        node.run("install", "--directory", "--owner=10001", "--group=10001", self.volume)
        on_the_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
        volume = {
            "accessModes": ["ReadWriteMany"],
            "capacity": {"storage": "20Gi"},
            "claimRef": {"namespace": self.name, "name": "refit"},
            "local": {"path": self.volume},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_the_node]}},
        }
        self.create("PersistentVolume", self.name, spec=volume)

    def kubectl(self, *arguments, input=None):
        return self.node.run("kubectl", f"--namespace={self.name}", "--warnings-as-errors", *arguments, input=input)

    def create(self, kind, name, metadata=None, **fields):
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name} | (metadata or {}), **fields}
        self.kubectl("create", "--filename=-", input=json.dumps(manifest))

    def get(self, *what):
        found = json.loads(self.kubectl("get", *what, "--output=json"))
        return found.get("items", found)

    def write(self, path, text):
        """A file on the node."""
        self.node.run("install", "-D", "--mode=644", "/dev/stdin", path, input=text)

    def apply(self, overlay, patches=None, **settings):
        """The overlay with the test's image. `patches` has, for a kind of object, new values by their paths."""
        changes = [
            {
                "target": {"kind": kind},
                "patch": json.dumps([{"op": "add", "path": p, "value": v} for p, v in new.items()]),
            }
            for kind, new in (patches or {}).items()
        ]
        name, _, tag = POD_IMAGE.partition(":")
        image = {"name": "registry.example.com/refit", "newName": name, "newTag": tag}
        own = {"resources": [f"../../kubernetes/overlays/{overlay}"], "images": [image], "patches": changes}
        self.write(f"/tmp/{self.name}/kustomization.yaml", json.dumps(own | settings))
        self.kubectl("apply", "--validate=strict", f"--kustomize=/tmp/{self.name}")

    def log(self, pod):
        """Empty until the pod has started."""
        return self.node.run("sh", "-c", 'kubectl logs --namespace "$0" "$1" 2>/dev/null || true', self.name, pod)

    def ended(self, pod):
        """Waits for the pod's end, and gives its exit code."""

        def status():
            found = self.get(f"pod/{pod}")["status"]
            return found["phase"] in ("Succeeded", "Failed") and found

        return wait_for(status, f"the pod {pod}", 1200)["containerStatuses"][0]["state"]["terminated"]["exitCode"]

    def close(self):
        self.kubectl("delete", "namespace", self.name, "--wait=false")
