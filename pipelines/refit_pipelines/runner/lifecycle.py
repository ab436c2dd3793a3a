"""How every run starts and ends, whichever runner or pipeline lies between. It needs no TFX."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from refit_components.gate.rules import decide
from refit_components.plan import RunPlan
from refit_components.runtime import progress
from refit_pipelines.job.config import Job, MlflowConfig, NotifyConfig
from refit_pipelines.notify import notify_verdict
from refit_pipelines.registry import actions
from refit_pipelines.registry.events import Event, State
from refit_pipelines.registry.record import Record
from refit_pipelines.registry.registry import MODEL, REPORT, TRIAL, Registry
from refit_pipelines.registry.verify import ready_state, unrepaired_state
from refit_pipelines.report.stored import complete_reports
from refit_pipelines.runner.new_version import NewVersion
from refit_pipelines.runner.planning import make_plan
from refit_pipelines.tracking import mirror

_TRIAL_RECORD = f"{TRIAL}/record.json"


@dataclass
class Run:
    """All that one run does to the registry."""

    registry: Registry
    keep: int | None = None
    notify: NotifyConfig = dataclasses.field(default_factory=NotifyConfig)
    mlflow: MlflowConfig | None = None

    @staticmethod
    def of(job: Job, root: str, folder: str, trial: bool = False) -> Run:
        """`folder` is what the job's paths start from."""
        registry = Registry(root, job.name)
        return Trial(registry) if trial else Run(registry, job.keep, job.notify.located(folder), job.mlflow)

    def start(self) -> State:
        """Checks the registry, finishes what a kill cut off, and gives the state that the run starts from."""
        return ready_state(self.registry)

    def plan(
        self, job: Job, folder: str, force: bool = False, as_of: str | None = None, results: str | None = None
    ) -> tuple[RunPlan, State]:
        """Starts a run of a job, and freezes what it depends on. `results` is a folder for the rows of its queries."""
        with progress.collected() as warnings:
            state = self.start()
            plan = make_plan(job, folder, self.registry, state, force, as_of, results)
        return plan.model_copy(update={"warnings": tuple(warnings)}), state

    def end(
        self, run: str, new: NewVersion | None, warnings: Sequence[str] = (), repeated: int | None = None
    ) -> Record:
        """Adds the run's version, if it made one. Then it clears old ones, draws the report and sends notifications."""
        if new:
            new.store(self.registry.store, f"versions/{run}")
            actions.add_version(self.registry, new.version, new.evidence, new.forced)
        state = actions.clear_old(self.registry, self.keep)
        record = self.record(run, warnings, repeated, state)
        complete_reports(self.registry, state)
        notify_verdict(self.notify, self.registry, record)
        mirror(self.mlflow, self.registry)
        return record

    def record(
        self, run: str, warnings: Sequence[str] = (), repeated: int | None = None, state: State | None = None
    ) -> Record:
        """That of the run's version. If it added none, that of the `repeated` or newest one, marked `unchanged`."""
        state = state or self.registry.state()
        for number, version in state.versions.items():
            if version.run == run:
                return self.registry.record(state, number)
        return self.registry.record(state, repeated or max(state.versions)).unchanged(warnings)


class Trial(Run):
    """A run with `--no-promote`: the registry keeps nothing of it but its files, in `trial`, until the next one."""

    def start(self) -> State:
        return unrepaired_state(self.registry)

    def plan(
        self, job: Job, folder: str, force: bool = False, as_of: str | None = None, results: str | None = None
    ) -> tuple[RunPlan, State]:
        plan, state = super().plan(job, folder, force, as_of, results)
        changes = {"trial": True, "unchanged": False, "final_fit": "never", "prunes_cache": False}
        return plan.model_copy(update=changes), state

    def end(
        self, run: str, new: NewVersion | None, warnings: Sequence[str] = (), repeated: int | None = None
    ) -> Record:
        """Writes the files, the report and the record that the version would have had. The log is not touched."""
        from refit_pipelines.report.page import render

        assert new
        store, state = self.registry.store, self.registry.state()
        store.remove(TRIAL)
        new.store(store, TRIAL)
        number = state.next_number
        state.apply(Event(type="version", versions=(number,), record=new.version.judged(decide(new.evidence))))
        store.create(f"{TRIAL}/{REPORT}", render(self.registry, state, number, trial=TRIAL).encode(errors="replace"))
        files = {"saved_model": store.location(f"{TRIAL}/{MODEL}"), "report": store.location(f"{TRIAL}/{REPORT}")}
        standing = {"version": None, "status": "trial", "champion": False, "anchor": False}
        record = self.registry.record(state, number).model_copy(update=standing | files)
        store.create(_TRIAL_RECORD, record.to_json().encode())
        return record

    def record(
        self, run: str, warnings: Sequence[str] = (), repeated: int | None = None, state: State | None = None
    ) -> Record:
        return Record.from_json(self.registry.store.read(_TRIAL_RECORD))
