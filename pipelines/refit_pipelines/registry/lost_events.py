"""Notices that the log has lost its newest events, as after restoring a backup, by the traces that they left."""

from __future__ import annotations

from dataclasses import dataclass

from refit_pipelines.registry.events import Event, State
from refit_pipelines.registry.registry import AFTER_THE_EVENT, NUMBER, Registry


@dataclass(frozen=True)
class LostEvents:
    """The traces of events that the log lacks. It is false if there are none, and prints as a sentence."""

    runs: dict[str, int]
    """Those that were in the log once, each with the version's number."""
    serving: int
    """The highest number in `serving` if the log never gave it out, or else 0."""

    def __bool__(self) -> bool:
        return bool(self.runs or self.serving)

    def __str__(self) -> str:
        traces = [f"version {number} (versions/{run})" for run, number in self.runs.items()]
        traces += [f"serving/{self.serving}"] if self.serving else []
        return f"The log has lost an event: it does not account for {', '.join(traces)}."


def unlogged_runs(registry: Registry, state: State) -> list[str]:
    """The folders in `versions` that no event names. Their runs were killed, are under way, or lost their events."""
    known = {version.run for version in state.versions.values()} | state.lost.keys()
    unknown = [run for run in registry.store.names("versions") if run not in known]
    return [run for run in unknown if registry.store.files(f"versions/{run}")]


def find_lost_events(registry: Registry, state: State) -> LostEvents:
    """Looks for files that are written only after an event, and that no event of `state` explains."""
    store = registry.store
    runs: dict[str, int] = {}
    for run in unlogged_runs(registry, state):
        if traces := [name for name in AFTER_THE_EVENT if store.exists(f"versions/{run}/{name}")]:
            number = store.read(f"versions/{run}/{NUMBER}") if NUMBER in traces else b""
            # A folder that does not say its number takes the next one. Runs are named for their times, so are in order.
            runs[run] = int(number) if number.isdigit() else max([state.next_number - 1, *runs.values()]) + 1
    highest = max(registry.serving_numbers(), default=0)
    return LostEvents(runs, highest if highest > state.serving else 0)


def account_for_lost_events(registry: Registry) -> State:
    """Logs the traces, so that their files stay and their numbers are not used again. It publishes nothing."""

    def decide(state: State) -> Event | None:
        if not (lost := find_lost_events(registry, state)):
            return None
        serves = f" Version {state.champion} serves, as the log says." if lost.serving and state.champion else ""
        return Event(type="repair", lost=lost.runs, serving=lost.serving, reason=f"{lost} The files are kept.{serves}")

    return registry.append(decide)
