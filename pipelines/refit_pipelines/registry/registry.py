"""One job's registry.

ROOT/NAME/log/000001.json   the events, which alone say what is true
ROOT/NAME/versions/RUN/     a version's files, written before its event
ROOT/NAME/serving/N/        a copy of each champion in turn, written after its event
ROOT/NAME/orders/           a copy of each event by which a person decided what serves, to notice its loss
"""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Callable

from refit_components.runtime.storage import Store
from refit_models.core import migrations
from refit_models.core.errors import InputError
from refit_pipelines.registry.events import FORMAT, Event, State
from refit_pipelines.registry.record import Record

MODEL, JUDGED_MODEL, REPORT = "saved_model", "judged_model", "report.html"
JOB_FILE, EVALUATION = "job.json", "evaluation"
TRIAL = "trial"
"""The folder of the last run with `--no-promote`, of which the log says nothing."""
ORDERS = "orders"
RUN_NAME = r"\d{8}-\d{6}-[0-9a-f]{8}"
"""The pattern of a run's id: its time, and a random part."""
GRAPH_FILE = "saved_model.pb"
NUMBER, NOTIFIED = "number", "notified"
AFTER_THE_EVENT = (NUMBER, REPORT, NOTIFIED)
"""The files that a version gains once it is in the log. They have no digests."""


class Registry:
    """The files of one job under a root, which is a folder or a bucket's URL."""

    def __init__(self, root: str, job: str) -> None:
        self.root, self.job = root, job
        self.store = Store(f"{root.rstrip('/')}/{job}")

    def state(self) -> State:
        """Reads the whole log."""
        state = State()
        names = [name for name in self.store.names("log") if name.removesuffix(".json").isdigit()]
        # Reading by count, and not by the listed names, turns a gap in the log into a missing file.
        names = [_event_name(number) for number in range(1, len(names) + 1)]
        contents = self.store.read_each(names)
        for name in names:
            try:
                fields = json.loads(next(contents))
                if fields["format"] > FORMAT:
                    raise InputError(f"{self.store.location(name)} was written by a newer Refit; upgrade tfx-refit.")
                state.apply(Event.model_validate(migrations.event(fields)))
            except InputError:
                raise
            except (FileNotFoundError, IsADirectoryError, KeyError, TypeError, ValueError):
                raise InputError(
                    f"The log event {self.store.location(name)} is missing or damaged; restore it from a backup. "
                    "Without one, move it and every later event out of the folder, and run `refit verify JOB --repair`."
                ) from None
        return state

    def append(self, decide: Callable[[State], Event | None]) -> State:
        """Logs the event that `decide` makes of the state, deciding again whenever another writer got in first."""
        event = None
        while True:
            state = self.state()
            # Object storage refuses the retry of a write whose answer was lost, though the write stands.
            if event and state.has(event.id):
                break
            if (event := decide(state)) is None:
                break
            if self.store.create(_event_name(len(state.events) + 1), event.model_dump_json(indent=1).encode()):
                state.apply(event)
                break
        if event and event.type in ("hold", "resume", "rollback", "promote"):
            with contextlib.suppress(OSError):  # the event stands without its copy
                name = f"{ORDERS}/{time.time_ns()}-{event.id}.json"
                self.store.create(name, event.model_dump_json().encode())
        return state

    def append_once(self, event: Event) -> State:
        """Logs an event that depends on no state, unless the log has it."""
        return self.append(lambda state: None if state.has(event.id) else event)

    def folder(self, state: State, number: int) -> str:
        """The folder of a version, within the store. It refuses a version that has no files."""
        if number in state.lost.values():
            raise InputError(f"The event of version {number} was lost from the log; choose one from `refit history`.")
        if number not in state.versions:
            known = f"1 to {state.newest}" if state.versions else "none; train one with `refit run`"
            raise InputError(f"The job {self.job} has no version {number}. Versions under {self.root}: {known}.")
        if number in state.cleared:
            raise InputError(f"The files of version {number} were cleared, by `keep` or `--discard`; choose another.")
        return f"versions/{state.versions[number].run}"

    def judged_model(self, state: State, number: int) -> str:
        """The folder of the model that stands for a version in comparisons, as it has not learnt `eval`."""
        return f"{self.folder(state, number)}/{JUDGED_MODEL if state.versions[number].final_fit else MODEL}"

    def champion(self, state: State) -> int:
        """The version in service. It refuses a registry that has none."""
        if state.champion is None:
            rejected = state.versions and not state.copies
            remedy = "Every version was rejected; see `refit history`" if rejected else "Train one with `refit run`"
            raise InputError(f"The job {self.job} has no model in service under {self.root}. {remedy}.")
        return state.champion

    def serving_numbers(self) -> list[int]:
        """The numbers of the folders in `serving`, in ascending order. A model server loads the last."""
        return sorted(int(name) for name in self.store.names("serving") if name.isascii() and name.isdigit())

    def records(self) -> list[Record]:
        """The record of every version, oldest first."""
        state = self.state()
        return [self.record(state, number) for number in state.versions]

    def record(self, state: State, number: int) -> Record:
        """The version with that number, and its standing in `state`."""
        version = state.versions[number]

        def location(name: str) -> str | None:
            return None if number in state.cleared else self.store.location(f"versions/{version.run}/{name}")

        return Record(
            job=self.job,
            version=number,
            verdict=version.status,
            saved_model=location(MODEL),
            report=location(REPORT),
            champion=number == state.champion,
            anchor=number == state.anchor,
            rolled_back=number in state.withdrawn,
            created=state.created[number],
            live={**live.metrics, "rows": live.rows} if (live := state.live.get(number)) else None,
            **{name: value for name, value in version if name in Record.model_fields},
        )


def _event_name(number: int) -> str:
    return f"log/{number:06d}.json"
