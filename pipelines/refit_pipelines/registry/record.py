"""The record: what a run reports about a version, and what `refit history` lists."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, Literal

from refit_components.gate.evidence import LiveScores
from refit_components.gate.findings import Finding
from refit_components.gate.spans import SpanVerdict
from refit_models.core.config import Config


class Record(Config):
    """A version, together with its standing in the registry now.

    The log stores a `Version`, which never changes. A record is made from it on each reading, and adds what later
    events have made of it. The fields that the two share are described there.
    """

    job: str
    version: int | None
    """None for a trial, which adds no version."""
    status: Literal["promoted", "rejected", "unchanged", "trial"]
    reasons: tuple[str, ...]
    findings: tuple[Finding, ...]
    metrics: dict[str, float | None]
    rows: dict[str, int]
    seconds: dict[str, float]
    saved_model: str | None
    """A path or URL. Like `report`, it is None once the version's files are cleared."""
    report: str | None
    champion: bool
    anchor: bool
    rolled_back: bool
    created: str
    """In ISO 8601, and UTC."""
    kind: str
    parent: int | None
    warnings: tuple[str, ...]
    chosen: dict[str, Any]
    facts: dict[str, Any]
    fingerprint: str
    libraries: dict[str, str]
    spans: tuple[SpanVerdict, ...]
    newest_data: str | None
    changed: tuple[str, ...]
    gated: tuple[str, ...]
    final_fit: bool
    live: dict[str, float | int | None] | None
    """Its metrics in service with their `rows`, once a run has scored it on later data."""
    in_service: LiveScores | None
    verdict: Literal["promoted", "rejected"]
    """What became of the version, or for a trial what would have. It differs from `status` if no version was added."""

    def unchanged(self, warnings: Sequence[str] = ()) -> Record:
        """The record of a run that would have made this version again, with that run's own warnings."""
        warned = tuple(dict.fromkeys([*self.warnings, *warnings]))
        return self.model_copy(update={"status": "unchanged", "warnings": warned})

    def as_dict(self) -> dict[str, Any]:
        """In plain values, as users get it. `verdict` is there only where `status` does not give it."""
        return self.model_dump(mode="json", exclude={"verdict"} if self.verdict == self.status else None)

    def to_json(self) -> str:
        """The line that `refit run --json` prints, which is also the text of `record.json`."""
        return json.dumps(self.as_dict())

    @staticmethod
    def from_json(text: str | bytes) -> Record:
        """Reads what `to_json` wrote."""
        fields = json.loads(text)
        return Record.model_validate({"verdict": fields["status"]} | fields)
