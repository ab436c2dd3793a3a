"""The registry's log: what can happen, and the state that follows from it."""

from __future__ import annotations

import datetime
import uuid
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field

from refit_components.data.spans import SpanVerdict
from refit_components.data.spec import SplitRule
from refit_models.config import Config

FORMAT = 2


class Version(Config):
    """What a run found. Its files are in `versions/RUN`."""

    run: str
    kind: str
    status: Literal["promoted", "rejected"]
    reasons: tuple[str, ...]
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


class Event(Config):
    format: int = FORMAT
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """A run's own id, so that a retry finds its event and adds no second one."""
    time: str = Field(
        default_factory=lambda: datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
    )
    type: Literal["version", "rollback", "promote", "hold", "resume", "clear", "accept"]
    versions: tuple[int, ...] = ()
    """Those that it is about."""
    reason: str = ""
    record: Version | None = None
    spans: tuple[str, ...] = ()
    """The digests of those that a person accepts."""


@dataclass
class State:
    events: list[Event] = field(default_factory=list)
    versions: dict[int, Version] = field(default_factory=dict)
    created: dict[int, str] = field(default_factory=dict)
    published: list[int] = field(default_factory=list)
    """The version in `serving/1`, `serving/2` and so on."""
    succession: list[int] = field(default_factory=list)
    """The champion last, and before it those that a rollback returns to."""
    anchor: int | None = None
    withdrawn: set[int] = field(default_factory=set)
    cleared: set[int] = field(default_factory=set)
    hold: Event | None = None

    @property
    def champion(self) -> int | None:
        return self.succession[-1] if self.succession else None

    @property
    def newest(self) -> int | None:
        return max(self.versions, default=None)

    def apply(self, event: Event) -> None:
        self.events.append(event)
        number = event.versions[0] if event.versions else 0
        if event.record:
            self.versions[number], self.created[number] = event.record, event.time
            if event.record.status == "promoted":
                self._serve(number, event.record.anchors)
        elif event.type == "promote":
            reasons = (f"Promoted by hand: {event.reason}", *self.versions[number].reasons)
            self.versions[number] = self.versions[number].model_copy(update={"status": "promoted", "reasons": reasons})
            self._serve(number, anchors=True)
        elif event.type == "rollback":
            if number in self.succession:
                kept = self.succession.index(number)
                self.withdrawn.update(self.succession[kept:])
                del self.succession[kept:]
            elif self.champion and number < self.champion:
                self.withdrawn.add(self.succession.pop())
            self._serve(number, anchors=True)
        elif event.type == "clear":
            self.cleared.update(event.versions)
        elif event.type in ("hold", "resume"):
            self.hold = event if event.type == "hold" else None

    def _serve(self, number: int, anchors: bool) -> None:
        self.succession.append(number)
        self.published.append(number)
        self.withdrawn.discard(number)
        if anchors or self.anchor is None:
            self.anchor = number
