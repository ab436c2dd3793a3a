"""The `checks` section of a job, and what the checks find."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from refit_components.data.config import Duration, listed
from refit_models.config import Config

Check = Literal["drift", "new_categories", "gaps", "row_count", "stale"]


class ChecksConfig(Config):
    """When today's data draws a warning, and which warnings are gates."""

    drift: float = Field(0.15, gt=0, le=1)
    """The largest change in a category's share, or Jensen-Shannon divergence of a number, that passes."""
    gaps: float = Field(0.1, gt=0, le=1)
    """The largest rise in a column's share of missing values that passes."""
    row_count: float = Field(0.4, gt=0, lt=1)
    """The largest share by which the newest span, or all the data, may shrink. It may grow by the same factor."""
    max_age: Duration | None = None
    """How old the newest data may be. Default, for spans: three times their usual distance, and at least 3 days."""
    fail_on: Annotated[tuple[Check, ...], BeforeValidator(listed)] = ()
    """Checks that reject the version in place of a warning. `stale` stops the run, as there may be no new version."""


class Anomaly(Config):
    check: Check
    message: str
    fails: bool


class CheckResults(Config):
    anomalies: tuple[Anomaly, ...] = ()
    drift: dict[str, float] = Field(default_factory=dict)
    """For each column that could be compared."""
    drift_limit: float

    @staticmethod
    def read(folder: Path) -> CheckResults:
        return CheckResults.model_validate_json((folder / "checks.json").read_bytes())

    def write(self, folder: Path) -> None:
        (folder / "checks.json").write_bytes(self.model_dump_json().encode())
