"""Notices that the log has lost its newest events, as after restoring a backup, by the traces that they left."""

from __future__ import annotations

import re
from dataclasses import dataclass

from refit_pipelines.registry.events import Event, State
from refit_pipelines.registry.registry import AFTER_THE_EVENT, NUMBER, ORDERS, Registry


@dataclass(frozen=True)
class LostEvents:
    """The traces of events that the log lacks. It is false if there are none, and prints as a sentence."""

    runs: dict[str, int]
    """Those that were in the log once, each with the version's number."""
    serving: int
    """The highest number in `serving` if the log never gave it out, or else 0."""
    orders: tuple[Event, ...]
    """The holds, rollbacks and the like that a person gave, oldest first."""

    def __bool__(self) -> bool:
        return bool(self.runs or self.serving or self.orders)

    def __str__(self) -> str:
        traces = [f"version {number} (versions/{run})" for run, number in self.runs.items()]
        traces += [f"serving/{self.serving}"] if self.serving else []
        traces += [f"the `{order.type}` of {order.time}" for order in self.orders]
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
    return LostEvents(runs, highest if highest > state.serving else 0, _lost_orders(registry, state))


def _lost_orders(registry: Registry, state: State) -> tuple[Event, ...]:
    """The copies in `orders` whose events the log lacks. Each is named for its time and its event's id."""
    logged, lost = {event.id for event in state.events}, {}
    for name in registry.store.names(ORDERS):
        if (found := re.fullmatch(r"\d+-(\w+)\.json", name)) and found[1] not in logged:
            try:
                lost[found[1]] = Event.model_validate_json(registry.store.read(f"{ORDERS}/{name}"))
            except ValueError:
                lost[found[1]] = Event(id=found[1], type="hold", reason=f"{ORDERS}/{name} is lost and unreadable")
    return tuple(lost.values())


def _given_again(order: Event, state: State) -> Event:
    """The event that stands for a lost order. If the version that it names is gone too, promotions are held."""
    if all(number in state.versions and number not in state.cleared for number in order.versions):
        return order
    return Event(id=order.id, type="hold", reason=f"the log lost a `{order.type}` to version {order.versions[0]}")


def account_for_lost_events(registry: Registry) -> State:
    """Logs the traces, so that their files stay and their numbers are not used again. It publishes nothing.

    A person's lost orders are given again: a hold that vanished would let the next candidate into service.
    """

    def decide(state: State) -> Event | None:
        if not (lost := find_lost_events(registry, state)):
            return None
        outcome = f" Version {state.champion} serves, as the log says." if lost.serving and state.champion else ""
        outcome = " Each such order is given again." if lost.orders else outcome
        return Event(type="repair", lost=lost.runs, serving=lost.serving, reason=f"{lost} The files are kept.{outcome}")

    state = registry.append(decide)
    for order in _lost_orders(registry, state):
        state = registry.append_once(_given_again(order, state))
    return state
