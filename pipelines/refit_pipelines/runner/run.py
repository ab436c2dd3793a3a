"""One run of a job, from the plan to the record."""

from __future__ import annotations

import time

from refit_components.runtime import progress
from refit_pipelines.job.config import Job, NotifyConfig
from refit_pipelines.notify import notify_verdict, notifying_failure
from refit_pipelines.registry.record import Record
from refit_pipelines.registry.registry import Registry
from refit_pipelines.registry.verify import ready_state, trial_state
from refit_pipelines.report.stored import complete_reports
from refit_pipelines.runner.arguments import RunArguments
from refit_pipelines.runner.head_start import head_start
from refit_pipelines.runner.importing import resolve_heavy
from refit_pipelines.runner.lifecycle import make_plan, outcome, remote_folder
from refit_pipelines.runner.workspace import Workspace
from refit_pipelines.trial import trial_record

RUNNERS = {
    "local": "refit_pipelines.runner.tfx_runners:run_local",
    "beam": "refit_pipelines.runner.tfx_runners:run_beam",
    "kubeflow-local": "refit_pipelines.kubeflow.local:run_kubeflow_local",
}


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
    """The record that `refit run --json` prints. A `trial` adds no version and tells nobody."""
    started, registry = time.time(), Registry(root, job.name)
    workspace = Workspace(registry, remote_folder(job, registry))
    notify = NotifyConfig() if trial else job.notify.located(folder)
    with notifying_failure(notify, registry), workspace.exclusive():
        with progress.collected() as about_the_registry:
            state = trial_state(registry) if trial else ready_state(registry)
        plan = make_plan(job, folder, registry, state, force, as_of, trial, workspace.query_results)
        plan = plan.model_copy(update={"warnings": (*about_the_registry, *plan.warnings)})
        if plan.unchanged:
            if plan.stale:
                progress.warn(plan.stale)
            complete_reports(registry, state)
            notify_verdict(notify, registry, record := outcome(registry, state, plan.run, plan.warnings))
            return record
        with workspace.claim(plan, state) as (work, plan):
            with progress.step("start"), head_start(job, plan, work):
                run = resolve_heavy(RUNNERS[runner])
            run(RunArguments(job, root, folder, work, workspace.artifacts(work, plan), workers, started))
        return trial_record(registry) if trial else outcome(registry, registry.state(), plan.run, plan.warnings)
