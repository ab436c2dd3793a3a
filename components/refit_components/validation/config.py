"""The `checks` section of a job."""

from __future__ import annotations

from typing import Annotated

from pydantic import BeforeValidator, Field

from refit_components.data.config import Duration, listed
from refit_components.gate.evidence import Check
from refit_models.core.config import Config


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
    reference_rows: int | None = Field(None, ge=0, le=10_000_000)
    """How many rows a version keeps for later gates; 0 for data that may not be stored. Default: 10,000; 100,000
    interactions for a recommender, and 400 sentences for a translator."""
    fail_on: Annotated[tuple[Check, ...], BeforeValidator(listed)] = ()
    """Checks that reject the version in place of a warning. `stale` stops the run, as there may be no new version."""
