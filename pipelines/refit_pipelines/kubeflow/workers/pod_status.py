"""What the states of a Job's pods say of its workers."""

from __future__ import annotations

from refit_pipelines.kubeflow.workers.api import Manifest
from refit_pipelines.kubeflow.workers.manifests import INDEX, WORKER


def index(pod: Manifest) -> int:
    return int(pod["metadata"]["annotations"][INDEX])


def state(pod: Manifest, name: str) -> Manifest:
    """The details of the worker's container, if it is `waiting` or `terminated`."""
    states = (status["state"] for status in pod["status"].get("containerStatuses", ()) if status["name"] == WORKER)
    return next((dict(each[name]) for each in states if name in each), {})


def late(pods: list[Manifest], workers: int) -> str | None:
    """A worker that has not started, and why."""
    current = {index(pod): pod for pod in pods if pod["status"]["phase"] != "Failed"}
    for worker in range(workers):
        if worker not in current:
            return f"worker {worker} has no pod, as when a quota or a policy forbids it"
        if (pod := current[worker])["status"]["phase"] == "Pending":
            unmet = (condition for condition in pod["status"].get("conditions", ()) if condition["status"] == "False")
            return f"worker {worker} is pending ({_why(state(pod, 'waiting') or next(unmet, {})) or 'on no node'})"
    return None


def causes(pods: list[Manifest]) -> str:
    """In brackets, what nodes did to workers: an eviction, say, or a kill for lack of memory.

    A pod that was deleted leaves no trace, and a plain `Error` is most often that of a worker which lost another.
    """
    endings = ((index(pod), _why(pod["status"]) or state(pod, "terminated").get("reason")) for pod in pods)
    found = sorted({f"worker {worker}: {why}" for worker, why in endings if why not in (None, "Error", "Completed")})
    return f" ({'; '.join(found)})" if found else ""


def _why(status: Manifest) -> str:
    return ": ".join(filter(None, (status.get("reason"), status.get("message"))))
