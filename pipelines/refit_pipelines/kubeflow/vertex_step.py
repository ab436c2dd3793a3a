"""What runs in each step on Vertex AI: TFX's own entry point, on the /gcs mount of its artifacts."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from refit_components.compat import run_vertex_executor
from refit_components.runtime import progress
from refit_components.runtime.user_code import UserModules
from refit_pipelines.kubeflow.step import skip

_BUCKET = "gs://"
NEVER_SKIP = "--never-skip"
"""The argument of the last step, which has a record to write even when nothing has changed."""


def main(arguments: list[str], mount: str = "/gcs/") -> None:
    """Runs one step.

    Its artifacts' gs:// URIs become paths under `mount` for the executor, and URIs again for Vertex.
    """
    position = arguments.index("--json_serialized_invocation_args") + 1
    call = json.loads(arguments[position])
    inputs, outputs = (_moved(call.get(side, {}), _BUCKET, mount) for side in ("inputs", "outputs"))
    for folder in (*inputs, *outputs):
        folder.mkdir(parents=True, exist_ok=True)
    result = Path(call["outputs"]["outputFile"].replace(_BUCKET, mount, 1))
    call["outputs"]["outputFile"] = str(result)
    if NEVER_SKIP not in arguments and skip(inputs, outputs):
        result.write_text("{}")
        return

    UserModules.from_environment().install()
    with progress.printed():
        on_mount = [*arguments[:position], json.dumps(call), *arguments[position + 1 :]]
        run_vertex_executor([argument for argument in on_mount if argument != NEVER_SKIP])
    reply = json.loads(result.read_bytes())
    _moved(reply, mount, _BUCKET)
    result.write_text(json.dumps(reply))


def _moved(message: dict[str, Any], old: str, new: str) -> list[Path]:
    """Changes how the URIs of the message's artifacts begin, and lists them."""
    artifacts = [artifact for listed in message.get("artifacts", {}).values() for artifact in listed["artifacts"]]
    for artifact in artifacts:
        artifact["uri"] = artifact["uri"].replace(old, new, 1)
    return [Path(artifact["uri"]) for artifact in artifacts]


if __name__ == "__main__":
    main(sys.argv[1:])
