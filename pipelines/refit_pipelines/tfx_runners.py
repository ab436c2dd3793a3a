"""Runs the graph on this machine, through TFX's runners and ML Metadata on SQLite."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any
from unittest import mock

from apache_beam.options.pipeline_options import StandardOptions
from tfx.orchestration import metadata, pipeline
from tfx.orchestration.beam.beam_dag_runner import BeamDagRunner
from tfx.orchestration.local.local_dag_runner import LocalDagRunner

from refit_components.crew.local import LocalCrew
from refit_models.errors import InputError
from refit_pipelines import graph
from refit_pipelines.beam_options import RUNNER, beam_arguments

if TYPE_CHECKING:
    from refit_pipelines.running import Launch


def run_local(launch: Launch) -> None:
    _run(LocalDagRunner(), launch)


def run_beam(launch: Launch) -> None:
    # BeamDagRunner takes no options for its own pipeline, and Beam's default runner may download Prism.
    with mock.patch.object(StandardOptions, "DEFAULT_RUNNER", RUNNER):
        _run(BeamDagRunner(), launch)


def _run(runner: Any, launch: Launch) -> None:
    work = launch.work
    steps = graph.components(
        launch.job,
        launch.root,
        launch.folder,
        prepared=str(work),
        checkpoint_dir=str(work / "checkpoints"),
        started=launch.started,
        crew=LocalCrew(workers=launch.workers) if launch.workers > 1 else None,
    )
    try:
        runner.run(
            pipeline.Pipeline(
                pipeline_name=launch.job.name,
                pipeline_root=str(work / "artifacts"),
                components=steps,
                metadata_connection_config=metadata.sqlite_metadata_connection_config(str(work / "metadata.sqlite")),
                # The folder belongs to one plan, so all that the cache can return is an interrupted run's own steps.
                enable_cache=True,
                beam_pipeline_args=beam_arguments(launch.job.beam, launch.workers),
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
            return None
        text = found[-1]
    return InputError(re.sub(r" \[while running '.*", "", text, flags=re.DOTALL))
