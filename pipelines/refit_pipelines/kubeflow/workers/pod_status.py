"""What the states of a Job's pods say of its workers."""

from __future__ import annotations

from refit_pipelines.kubeflow.workers.api import Manifest
from refit_pipelines.kubeflow.workers.manifests import INDEX

_LOG_LINES = 3


class PodStatus:
    """Remembers each worker's pod, since one that is evicted leaves no trace."""

    def __init__(self, workers: int) -> None:
        self._workers, self._pods, self._gone = workers, dict[int, Manifest](), set[int]()

    def update(self, pods: list[Manifest]) -> None:
        found = {int(pod["metadata"]["annotations"][INDEX]): pod for pod in pods}
        self._pods |= found
        self._gone |= self._pods.keys() - {i for i, pod in found.items() if "deletionTimestamp" not in pod["metadata"]}

    def loss(self) -> str | None:
        """The worker that ended first, and how. The others end because of it, and the Job deletes the rest."""
        ended = [index for index, pod in self._pods.items() if pod["status"]["phase"] in ("Failed", "Succeeded")]
        if ended:
            index = min(
                ended, key=lambda i: (i in self._gone, _state(self._pods[i], "terminated").get("finishedAt", ""))
            )
            return f"worker {index} ({_ending(self._pods[index])})"
        return f"worker {min(self._gone)} (its pod was deleted)" if self._gone else None

    def late(self) -> str | None:
        """A worker that has not started, and why."""
        for index in range(self._workers):
            if index not in self._pods:
                return f"worker {index} has no pod, as when a quota or a policy forbids it"
            if (pod := self._pods[index])["status"]["phase"] == "Pending":
                unmet = (
                    condition for condition in pod["status"].get("conditions", ()) if condition["status"] == "False"
                )
                why = _state(pod, "waiting") or next(unmet, {})
                return f"worker {index} is pending ({_joined(why.get('reason'), why.get('message')) or 'on no node'})"
        return None


def _state(pod: Manifest, name: str) -> Manifest:
    states = (status["state"] for status in pod["status"].get("containerStatuses", ()) if status["name"] == "worker")
    return next((dict(state[name]) for state in states if name in state), {})


def _ending(pod: Manifest) -> str:
    status, ended = pod["status"], _state(pod, "terminated")
    if "reason" in status or not ended:  # the node's doing, such as an eviction
        return _joined(status.get("reason", status["phase"]), status.get("message"))
    log = " ".join(ended.get("message", "").splitlines()[-_LOG_LINES:])
    return _joined(f"{ended.get('reason', 'Error')}, exit status {ended['exitCode']}", log)


def _joined(*parts: str | None) -> str:
    return ": ".join(filter(None, parts))
