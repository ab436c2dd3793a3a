"""The CronJob over several nights, and the server that follows it, on a volume and on S3."""

import contextlib
import json

import pytest

from tests.cluster.cluster import Namespace
from tests.cluster.containers import wait_for
from tests.kubeflow.jobs import add_span, shop_job

pytestmark = pytest.mark.cluster

_NIGHTLY, _SERVER = "/spec/jobTemplate/spec/template/spec", "/spec/template/spec"


class Shop:
    """A team that has applied both overlays, with its own job and root."""

    def __init__(self, namespace, s3, folder, on_s3):
        self.namespace, self._s3, self._folder, self._on_s3 = namespace, s3, folder, on_s3
        self._place = f"{s3.url}/{namespace.name}" if on_s3 else "/mnt/refit"
        job = shop_job(folder).read_text().replace("day-{SPAN}", f"{self._place}/data/day-{{SPAN}}")
        nightly = {"/spec/suspend": True, "/spec/schedule": "* * * * *"} | self._settings(_NIGHTLY)
        overlay = "cronjob-bucket" if on_s3 else "cronjob"
        namespace.apply(overlay, {"CronJob": nightly}, configMapGenerator=_with_job("refit-job", job))
        server = {"/spec/replicas": 1} | self._settings(_SERVER)
        if not on_s3:
            claim = {"name": "registry", "persistentVolumeClaim": {"claimName": "refit"}}
            mount = {"name": "registry", "mountPath": "/mnt/refit", "readOnly": True}
            server |= {f"{_SERVER}/volumes/-": claim, f"{_SERVER}/containers/0/volumeMounts/-": mount}
        self._server = {"Deployment": server}, _with_job("refit-serve-job", job)

    def _settings(self, pod):
        container = f"{pod}/containers/0"
        return {
            f"{container}/env/0/value": f"{self._place}/models",
            f"{container}/env/-": {"name": "NO_GCE_CHECK", "value": "true"},
            f"{container}/resources/requests/cpu": "500m",
        }

    def serve(self):
        patches, job = self._server
        self.namespace.apply("serving-bucket", patches, configMapGenerator=job)
        self.namespace.kubectl("rollout", "status", "deployment/refit-serve", "--timeout=600s")

    def deliver(self, span, text=None):
        add_span(self._folder, span)
        name = f"data/day-{span}.csv"
        text = text or (self._folder / f"day-{span}.csv").read_text()
        if self._on_s3:
            self._s3.files.pipe_file(f"{self._place}/{name}", text.encode())
        else:
            self.namespace.write(f"{self.namespace.volume}/{name}", text)

    def night_by_the_clock(self):
        self.namespace.kubectl("patch", "cronjob/refit", '--patch={"spec": {"suspend": false}}')
        (job,) = wait_for(lambda: self.namespace.get("jobs"), "the schedule", 180)
        self.namespace.kubectl("patch", "cronjob/refit", '--patch={"spec": {"suspend": true}}')
        return self._outcome(job["metadata"]["name"])

    def night(self, name, *command):
        """Starts the CronJob now, or another command in its pod."""
        job = json.loads(
            self.namespace.kubectl("create", "job", name, "--from=cronjob/refit", "--dry-run=client", "-o=json")
        )
        if command:
            job["spec"]["template"]["spec"]["containers"][0]["command"] = command
        self.namespace.kubectl("create", "--filename=-", input=json.dumps(job))
        return self._outcome(name)

    def _outcome(self, job):
        """The reason for the Job's end, and the log of its only pod."""

        def ends():
            conditions = self.namespace.get(f"job/{job}")["status"].get("conditions", ())
            return [condition["reason"] for condition in conditions if condition["type"] in ("Complete", "Failed")]

        (reason,) = wait_for(ends, f"the Job {job}")
        logs = [self.namespace.log(pod["metadata"]["name"]) for pod in self.namespace.get("pods", f"-l=job-name={job}")]
        assert len(logs) == 1, logs
        return reason, logs[0]

    def served_version(self):
        """Through the Service."""
        address = self.namespace.get("service/refit-serve")["spec"]["clusterIP"]
        request = ["--json", json.dumps({"rows": [{"price": "$", "size": 2}]}), f"http://{address}:8501/predict"]
        reply = json.loads(self.namespace.node.run("curl", "-sS", "--retry", "5", "--retry-connrefused", *request))
        assert reply["answers"][0]["prediction"] == "yes"
        return reply["version"]


def _with_job(name, job):
    return [{"name": name, "behavior": "replace", "literals": [f"job.yaml={job}"]}]


@pytest.mark.parametrize("storage", ["volume", "s3"])
def test_a_server_follows_the_cronjobs_nights_and_a_rollback(node, s3, tmp_path, storage):
    with contextlib.closing(Namespace(node, s3.env)) as namespace:
        shop = Shop(namespace, s3, tmp_path, on_s3=storage == "s3")
        shop.deliver(1)
        reason, log = shop.night_by_the_clock()
        assert reason == "CompletionsReached", log
        shop.serve()
        assert shop.served_version() == 1

        shop.deliver(2)
        reason, log = shop.night("second")
        assert reason == "CompletionsReached", log
        wait_for(lambda: shop.served_version() == 2, "the promotion", 120)

        shop.deliver(3, "price,size\n$,1\n")
        reason, log = shop.night("third")
        assert reason == "PodFailurePolicy" and "bought" in log, log
        assert shop.served_version() == 2

        reason, log = shop.night("rollback", "refit", "rollback", "/etc/refit/job.yaml")
        assert reason == "CompletionsReached", log
        wait_for(lambda: shop.served_version() == 1, "the rollback", 120)


def test_the_server_accepts_the_overlay_for_tensorflow_serving(namespace):
    """Its image cannot be built here, so no pod of it runs."""
    created = namespace.kubectl("apply", "--dry-run=server", "--validate=strict", "-k", "/kubernetes/overlays/serving")
    assert "deployment.apps/refit-serving created" in created
