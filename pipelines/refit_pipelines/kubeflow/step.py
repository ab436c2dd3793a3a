"""What runs in each pod of a Kubeflow pipeline: `run_step` builds the graph from the job, and runs one executor.

After an unchanged plan, the steps up to the last have nothing to do. They should end at once, so this module imports
nothing heavy until a step is known to have work.
"""

from __future__ import annotations

import contextlib
import gc
import hashlib
import html
import json
import math
import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from refit_components.runtime import progress
from refit_components.runtime.progress import LOGGER
from refit_models.core.cores import limit_library_threads
from refit_models.core.errors import InputError
from refit_pipelines.runner.importing import resolve_heavy

if TYPE_CHECKING:
    from refit_components.runtime.launcher import Launcher

LAST = "commit"
"""The step that writes the record. It is never skipped, and has the outputs that Kubeflow's UI draws."""
LOCAL_RUN = "REFIT_LOCAL_RUN"
"""An environment variable in which a local run hands its steps `workers` and arguments of `graph.components`."""
WORKERS_VARIABLE = "REFIT_TRAINING_WORKERS"
"""The environment variable in which a compiled pipeline gives a training step the fields of its launcher."""
_PROPERTIES = "tfx"  # the key of an artifact's metadata under which its TFX properties travel
_MARK = "SKIPPED"
Artifacts = dict[str, Any]
"""A step's KFP artifacts, by key."""


def run_step(name: str, job: str, root: str, data: str, inputs: Artifacts, outputs: Artifacts) -> None:
    """Runs one executor of the graph on the local copies of KFP's artifacts."""
    shown = {key: outputs.pop(key) for key in ("metrics", "report") if name == LAST}
    for artifact in (*inputs.values(), *outputs.values()):
        _path(artifact).mkdir(parents=True, exist_ok=True)  # object storage drops an empty folder
    if name != LAST and skip(map(_path, inputs.values()), map(_path, outputs.values())):
        print("Skipped: nothing has changed.")
        return

    limit_library_threads()
    gc.disable()  # importing TFX makes a million objects and no garbage
    from refit_components.runtime.user_code import UserModules
    from refit_pipelines.notify import on_termination
    from refit_pipelines.runner.tfx_runners import users_error

    gc.freeze()
    gc.enable()

    UserModules.from_environment().install()

    def failed(error: Exception | str) -> None:
        if LOCAL_RUN not in os.environ:  # the command that started a local run tells of it
            _notify_failure(job, root, data, error)

    with progress.printed(), on_termination(failed):
        try:
            _execute(name, job, root, data, inputs, outputs)
        except Exception as error:
            found = users_error(error)
            failed(found or error)
            if not found:
                raise
            LOGGER.error(found)
            sys.exit(2)
    if shown:
        _show(_path(outputs["record"]), **shown)


def skip(inputs: Iterable[Path], outputs: Iterable[Path]) -> bool:
    """Whether the step has nothing to do.

    If so, it leaves a mark in its outputs, which tells the steps that read them.
    """
    if not any(map(_is_unchanged, inputs)):
        return False
    for folder in outputs:
        (folder / _MARK).write_text("Neither the data, the job nor the libraries have changed.\n")
    return True


def escaped_json(text: str) -> str:
    """The same JSON, safe in a pod's arguments, where Kubernetes would rewrite $$ and $(X), and Argo {{x}}."""
    return text.replace("$", r"\u0024").replace("{{", r"\u007b\u007b")


def _is_unchanged(folder: Path) -> bool:
    plan = folder / "plan.json"
    return bool(json.loads(plan.read_bytes())["unchanged"]) if plan.exists() else (folder / _MARK).exists()


def _notify_failure(job_json: str, root: str, data: str, error: Exception | str) -> None:
    from refit_pipelines.job.config import Job
    from refit_pipelines.notify import notify_failure
    from refit_pipelines.registry.registry import Registry

    with contextlib.suppress(ValueError, InputError):  # the job or the root may be what failed
        job = Job.model_validate_json(job_json)
        notify_failure(job.notify.located(data), Registry(root, job.name), error)


def _path(artifact: Any) -> Path:
    return Path(artifact.path or artifact.uri)  # kfp 2.5 has no path for a local URI


def _execute(name: str, job_json: str, root: str, data: str, inputs: Artifacts, outputs: Artifacts) -> None:
    """Calls the executor of the step with this name."""
    from google.protobuf import json_format

    graph = resolve_heavy("refit_pipelines.runner.graph:")
    from refit_components.runtime.storage import Store
    from refit_pipelines.job.beam import beam_arguments
    from refit_pipelines.job.config import Job
    from refit_pipelines.job.kubeflow import TRAINING_STEPS
    from refit_pipelines.kubeflow.staging import kept_until_success

    job = Job.model_validate_json(job_json)
    # A retry has the same inputs, so it finds the checkpoints of the attempt before it.
    attempt = hashlib.sha256(repr(sorted(artifact.uri for artifact in inputs.values())).encode()).hexdigest()[:12]
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as kept:
        checkpoints = f"{scratch}/checkpoints"
        if name in TRAINING_STEPS:
            try:
                checkpoints = kept.enter_context(
                    kept_until_success(Store(f"{root}/{job.name}/work"), "checkpoints-", attempt)
                )
            except InputError as error:  # only `plan` and `commit` must have the root's keys
                LOGGER.warning(f"If this step is retried, it will train from the start. {error}")
        options = {"checkpoint_dir": checkpoints} | json.loads(os.environ.get(LOCAL_RUN, "{}"))
        options["launcher"] = _launcher(options.pop("workers", None), attempt)
        step = next(step for step in graph.components(job, root, data, **options) if graph.step_name(step) == name)

        # TFX's launcher is not here to do this: each KFP artifact becomes a TFX one, and its properties go back below.
        taken = {key: [_for_tfx(step.inputs[key].type(), artifact)] for key, artifact in inputs.items()}
        made = {key: [_for_tfx(step.outputs[key].type(), artifact)] for key, artifact in outputs.items()}
        executor = step.executor_spec.executor_class
        context = executor.Context(beam_pipeline_args=beam_arguments(job.beam), tmp_dir=scratch, unique_id=name)
        settings = {key: value for key, value in step.exec_properties.items() if value is not None}
        executor(context).Do(taken, made, settings)
    for key, (artifact,) in made.items():
        properties = json_format.MessageToJson(artifact.mlmd_artifact, indent=None)
        outputs[key].metadata[_PROPERTIES] = escaped_json(properties)


def _launcher(local_workers: int | None, training: str) -> Launcher | None:
    """What starts a training's workers, if it has any.

    A local run goes by its --workers, whatever the job asks of a cluster.
    """
    if local_workers:
        from refit_components.runtime.launcher import LocalLauncher

        return LocalLauncher(workers=local_workers) if local_workers > 1 else None
    if WORKERS_VARIABLE in os.environ:
        from refit_pipelines.kubeflow.workers import KubernetesLauncher

        return KubernetesLauncher(**json.loads(os.environ[WORKERS_VARIABLE]), training=training)
    return None


def _for_tfx(blank: Any, artifact: Any) -> Any:
    """Fills a new TFX artifact with the path and the properties of KFP's."""
    from google.protobuf import json_format

    json_format.Parse(artifact.metadata.get(_PROPERTIES, "{}"), blank.mlmd_artifact)
    blank.uri = str(_path(artifact))
    return blank


def _show(folder: Path, metrics: Any, report: Any) -> None:
    """Fills the artifacts that Kubeflow's UI draws, from the record in `folder`."""
    from refit_pipelines.registry.record import Record

    record = Record.from_json((folder / "record.json").read_bytes())
    # ML Metadata takes no null, and JSON no NaN.
    finite = {name: value for name, value in record.metrics.items() if value is not None and math.isfinite(value)}
    metrics.metadata.update(finite, version=record.version, status=record.status)
    summary = f"Version {record.version}: {record.status}. {' '.join(record.reasons)}"
    page = folder / "report.html"
    _path(report).write_bytes(page.read_bytes() if page.exists() else f"<p>{html.escape(summary)}</p>".encode())
    print(summary)
