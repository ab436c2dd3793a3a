"""The registry's log: what can happen, and the state that follows from it."""

from __future__ import annotations

import datetime
import uuid
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field

from refit_components.data.spec import SplitRule
from refit_components.gate.evidence import LiveScores
from refit_components.gate.findings import Finding
from refit_components.gate.rules import Verdict
from refit_components.gate.spans import SpanVerdict
from refit_models.core.config import Config

FORMAT = 3


class Version(Config):
    """What a run found. Its files are in `versions/RUN`."""

    run: str
    kind: str
    status: Literal["promoted", "rejected"] = "rejected"
    findings: tuple[Finding, ...] = ()
    """What the gate found, for programs."""
    reasons: tuple[str, ...] = ()
    """The same, for people."""
    beat: int | None = None
    """The champion that it was compared with."""
    anchors: bool = False
    parent: int | None = None
    """The version that it was warm-started from."""
    metrics: dict[str, float | None]
    rows: dict[str, int]
    seconds: dict[str, float]
    warnings: tuple[str, ...] = ()
    chosen: dict[str, Any] = Field(default_factory=dict)
    facts: dict[str, Any] = Field(default_factory=dict)
    split: SplitRule
    fingerprint: str
    recipe: str
    libraries: dict[str, str]
    spans: tuple[SpanVerdict, ...] = ()
    """Those that the run judged or left out."""
    newest_data: str | None = None
    """The date or number of the newest data that it used."""
    changed: tuple[str, ...] = ()
    """The job's keys that differ from the champion's."""
    gated: tuple[str, ...] = ()
    """The metrics that the gate held, the primary one first."""
    final_fit: bool = False
    """Whether its `saved_model` also learnt `eval`. The model that was judged is then in `judged_model`."""
    in_service: LiveScores | None = None
    """What its run measured of the version that was serving."""
    returns_to: int | None = None
    """The earlier version that its run put back into service, as this one was rejected and the champion had lost."""
    digests: dict[str, str] = Field(default_factory=dict)
    """The SHA-256 of each of its files, by name. The earliest versions have none."""

    def judged(self, verdict: Verdict, number: int | None = None) -> Version:
        """The version with the gate's verdict. `number` is the one that it gets, if it is logged."""
        update = {
            "status": "promoted" if verdict.passed else "rejected",
            "findings": tuple(finding.with_remedy(number) for finding in verdict.findings),
            "reasons": verdict.reasons(number),
            "anchors": verdict.anchors,
            "spans": verdict.spans,
            "returns_to": verdict.returns_to,
        }
        return self.model_copy(update=update)


class Event(Config):
    """One entry of the log, and one file in `log`. It is never changed once it is written."""

    format: int = FORMAT
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """A run's own id, so that a retry finds its event and adds no second one."""
    time: str = Field(
        default_factory=lambda: datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
    )
    type: Literal["version", "rollback", "promote", "hold", "resume", "clear", "accept", "repair"]
    versions: tuple[int, ...] = ()
    """The numbers of the versions that it is about."""
    reason: str = ""
    record: Version | None = None
    spans: tuple[str, ...] = ()
    """The digests of the spans that a person accepts."""
    lost: dict[str, int] = Field(default_factory=dict)
    """Of a repair: the runs whose events are gone, each with the version's number."""
    serving: int = 0
    """Of a repair that publishes the champion again: the highest number that it found in `serving`."""


@dataclass
class State:
    """What is true after some events. It is never stored: each reader applies the log from its start."""

    events: list[Event] = field(default_factory=list)
    versions: dict[int, Version] = field(default_factory=dict)
    created: dict[int, str] = field(default_factory=dict)
    copies: dict[int, int] = field(default_factory=dict)
    """The version that belongs in `serving/N`, by N."""
    serving: int = 0
    """The highest N that is taken. It is the champion's, if there is one."""
    lost: dict[str, int] = field(default_factory=dict)
    """The runs whose events are gone, each with the version's number, which is not used again."""
    succession: list[int] = field(default_factory=list)
    """The champion last, and before it those that a rollback returns to."""
    anchor: int | None = None
    """An earlier champion that candidates must match too, so that small losses cannot add up from night to night."""
    withdrawn: set[int] = field(default_factory=set)
    """The versions that were rolled back."""
    cleared: set[int] = field(default_factory=set)
    """The versions whose files were given up."""
    hold: Event | None = None
    """The event that stopped promotions, while that lasts."""
    live: dict[int, LiveScores] = field(default_factory=dict)
    """The last score of each version in service."""

    @property
    def champion(self) -> int | None:
        """The version in service."""
        return self.succession[-1] if self.succession else None

    @property
    def earlier_anchor(self) -> int | None:
        """The anchor, unless that is the champion, which a candidate meets anyway."""
        return None if self.anchor == self.champion else self.anchor

    @property
    def newest(self) -> int | None:
        return max(self.versions, default=None)

    @property
    def next_number(self) -> int:
        return max([0, *self.versions, *self.lost.values()]) + 1

    @property
    def published(self) -> list[int]:
        """The versions that went into service, in turn."""
        return list(self.copies.values())

    @property
    def predecessors(self) -> list[int]:
        """The versions that rollbacks would return to, in turn."""
        return [number for number in reversed(self.succession[:-1]) if number not in self.cleared]

    def has(self, event_id: str) -> bool:
        return any(event.id == event_id for event in self.events)

    def repairs_after(self, events: int) -> list[str]:
        """What the repairs said that follow the first so many events."""
        return [event.reason for event in self.events[events:] if event.type == "repair"]

    def repeats(self, fingerprint: str) -> bool:
        """Whether a run with this fingerprint would make the newest version again."""
        newest = self.newest
        return newest is not None and newest not in self.cleared and self.versions[newest].fingerprint == fingerprint

    def apply(self, event: Event) -> None:
        """Adds an event. It raises ValueError for one that cannot follow those before it."""
        number = event.versions[0] if event.versions else 0
        if event.type == "version" and (event.record is None or number < self.next_number):
            raise ValueError("not a new version")
        if event.type in ("promote", "rollback", "clear") and not self.versions.keys() >= {number, *event.versions}:
            raise ValueError("no such version")
        self.events.append(event)
        if event.record:
            self.versions[number], self.created[number] = event.record, event.time
            if event.record.status == "promoted":
                self._serve(number, event.record.anchors)
            elif event.record.returns_to:
                self._roll_back(event.record.returns_to)
            if live := event.record.in_service:
                self.live[live.version] = live
        elif event.type == "promote":
            reasons = (f"Promoted by hand: {event.reason}", *self.versions[number].reasons)
            self.versions[number] = self.versions[number].model_copy(update={"status": "promoted", "reasons": reasons})
            self._serve(number, anchors=True)
        elif event.type == "rollback":
            self._roll_back(number)
        elif event.type == "clear":
            self.cleared.update(event.versions)
            if self.champion in self.cleared:  # it was discarded as damaged, with none to return to
                self.succession.clear()
            if self.anchor in self.cleared:
                self.anchor = self.champion
        elif event.type == "repair":
            self.lost.update(event.lost)
            self.serving = max(self.serving, event.serving)
            if event.serving and self.champion:
                self._copy(self.champion)
        elif event.type in ("hold", "resume"):
            self.hold = event if event.type == "hold" else None

    def _roll_back(self, number: int) -> None:
        # Going back withdraws every version that has served since. Going forward again withdraws none.
        if number in self.succession:
            kept = self.succession.index(number)
            self.withdrawn.update(self.succession[kept:])
            del self.succession[kept:]
        elif self.champion and number < self.champion:
            self.withdrawn.add(self.succession.pop())
        self._serve(number, anchors=True)

    def _serve(self, number: int, anchors: bool) -> None:
        """Makes a version the champion, and with `anchors` the anchor too."""
        self.succession.append(number)
        self._copy(number)
        self.withdrawn.discard(number)
        if anchors or self.anchor is None:
            self.anchor = number

    def _copy(self, number: int) -> None:
        """Gives a version the next number in `serving`."""
        self.serving += 1
        self.copies[self.serving] = number
