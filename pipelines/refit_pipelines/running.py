"""One run of a job, from the plan to the record."""

from __future__ import annotations

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refit_components import progress
from refit_pipelines.importing import resolve_heavy
from refit_pipelines.job import Job
from refit_pipelines.notify.endings import tell_verdict, telling_failure
from refit_pipelines.planning import make_plan, outcome
from refit_pipelines.registry.registry import Registry
from refit_pipelines.report import complete_reports
from refit_pipelines.workspace import Workspace

RUNNERS = {
    "local": "refit_pipelines.tfx_runners:run_local",
    "beam": "refit_pipelines.tfx_runners:run_beam",
    "kubeflow-local": "refit_pipelines.kubeflow.local:run_kubeflow_local",
}


@dataclass(frozen=True)
class Launch:
    """What a runner gets."""

    job: Job
    root: str
    folder: str
    """What the job's paths start from."""
    work: Path
    """The run's own folder, which holds its plan."""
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
) -> dict[str, Any]:
    """The record that `refit run --json` prints."""
    started, registry = time.time(), Registry(root, job.name)
    workspace, notify = Workspace(registry), job.notify.located(folder)
    with telling_failure(notify, registry), workspace.exclusive():
        state = registry.state()
        registry.publish(state)
        plan = make_plan(job, folder, registry, state, force, as_of)
        if plan.unchanged:
            if plan.stale:
                progress.warn(plan.stale)
            complete_reports(registry, state)
            tell_verdict(notify, registry, record := outcome(registry, state, plan.run))
            return record
        work, plan = workspace.claim(plan, len(state.events))
        with progress.step("start"):
            run = resolve_heavy(RUNNERS[runner])
        run(Launch(job, root, folder, work, workers, started))
        workspace.tidy(work)
        return outcome(registry, registry.state(), plan.run)
