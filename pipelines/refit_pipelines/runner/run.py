"""One run of a job on this machine, from the plan to the record."""

from __future__ import annotations

import time
from dataclasses import dataclass
from pathlib import Path

from refit_components.runtime import progress
from refit_pipelines.job.config import Job
from refit_pipelines.notify import notifying_failure
from refit_pipelines.registry.record import Record
from refit_pipelines.runner.head_start import head_start
from refit_pipelines.runner.importing import resolve_heavy
from refit_pipelines.runner.lifecycle import Run
from refit_pipelines.runner.planning import remote_folder
from refit_pipelines.runner.workspace import Workspace

RUNNERS = {
    "local": "refit_pipelines.runner.tfx_runners:run_local",
    "beam": "refit_pipelines.runner.tfx_runners:run_beam",
    "kubeflow-local": "refit_pipelines.kubeflow.local:run_kubeflow_local",
}


@dataclass(frozen=True)
class RunArguments:
    """The job, and the places of one run of it."""

    job: Job
    root: str
    folder: str
    """What the job's paths start from."""
    work: Path
    """The run's own folder, which holds its plan."""
    artifacts: str
    """TFX's pipeline root."""
    workers: int
    started: float


def run_job(
    job: Job,
    folder: str,
    root: str,
    runner: str = "local",
    workers: int = 1,
    force: bool = False,
    as_of: str | None = None,
    trial: bool = False,
) -> Record:
    """Runs the job on this machine, and gives its record. A `trial` adds no version and tells nobody."""
    return carry_out(Run.of(job, root, folder, trial), job, folder, runner, workers, force, as_of)


def carry_out(
    run: Run,
    job: Job,
    folder: str,
    runner: str = "local",
    workers: int = 1,
    force: bool = False,
    as_of: str | None = None,
) -> Record:
    """Takes a run from its start, through the graph, to its record."""
    started, root = time.time(), run.registry.root
    workspace = Workspace(run.registry, remote_folder(job, run.registry))
    with notifying_failure(run.notify, run.registry), workspace.exclusive():
        plan, state = run.plan(job, folder, force, as_of, workspace.query_results)
        if plan.unchanged:  # the graph would skip every step, so TFX is not even imported
            if plan.stale:
                progress.warn(plan.stale)
            return run.end(plan.run, None, plan.warnings)
        with workspace.claim(plan, state) as (work, plan):
            with progress.step("start"), head_start(job, plan, work):
                run_graph = resolve_heavy(RUNNERS[runner])
            run_graph(RunArguments(job, root, folder, work, workspace.artifacts(work, plan), workers, started))
        return run.record(plan.run, plan.warnings)
