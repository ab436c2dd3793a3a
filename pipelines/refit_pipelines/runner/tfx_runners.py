"""Runs the graph on this machine, through TFX's runners and ML Metadata on SQLite."""

from __future__ import annotations

import re
from typing import Any

from tfx.orchestration import metadata, pipeline
from tfx.orchestration.beam.beam_dag_runner import BeamDagRunner
from tfx.orchestration.local.local_dag_runner import LocalDagRunner

from refit_components.compat import dag_runner_on
from refit_components.runtime import tfx_files
from refit_components.runtime.launcher import LocalLauncher
from refit_components.runtime.stages import OWN_RUNNER
from refit_components.runtime.storage import is_url
from refit_components.runtime.user_code import explained
from refit_models.core.errors import InputError
from refit_pipelines.job.beam import beam_arguments
from refit_pipelines.runner import graph
from refit_pipelines.runner.run import RunArguments


def run_local(run: RunArguments) -> None:
    _run(LocalDagRunner(), run)


def run_beam(run: RunArguments) -> None:
    with dag_runner_on(OWN_RUNNER):
        _run(BeamDagRunner(), run)


def _run(runner: Any, run: RunArguments) -> None:
    work = run.work
    if is_url(run.artifacts):
        tfx_files.register(run.artifacts.partition("://")[0])
    steps = graph.components(
        run.job,
        run.root,
        run.folder,
        prepared=str(work),
        checkpoint_dir=str(work / "checkpoints"),
        started=run.started,
        launcher=LocalLauncher(workers=run.workers) if run.workers > 1 else None,
    )
    try:
        runner.run(
            pipeline.Pipeline(
                pipeline_name=run.job.name,
                pipeline_root=run.artifacts,
                components=steps,
                metadata_connection_config=metadata.sqlite_metadata_connection_config(str(work / "metadata.sqlite")),
                # The folder belongs to one plan, so all that the cache can return is an interrupted run's own steps.
                enable_cache=True,
                beam_pipeline_args=beam_arguments(run.job.beam, run.workers),
            )
        )
    except Exception as error:
        if found := users_error(error):
            raise found from None
        raise


def users_error(error: Exception) -> InputError | None:
    """Beam adds its step's name to an error, and from another process it returns just the traceback's text."""
    text = str(error)
    if not isinstance(error, InputError):
        found = re.findall(r"^refit_[\w.]+\.(?:Input|Cell)Error: (.*)", text, re.MULTILINE)
        if not found:
            return explained(error)
        text = found[-1]
    return InputError(re.sub(r" \[while running '.*", "", text, flags=re.DOTALL))
