"""What is known of a span: one delivery of data, such as a day's files."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import Literal

from refit_models.config import Config


class Agreement(Config):
    """How well a model's answers go with the labels of some rows. `spans.agreement` has the definition."""

    rows: int
    value: float | None
    """From -1 to 1, and 0 for shuffled labels. None where no two labels differ."""
    standard_error: float = 0
    varied: float = 0
    """The share of pairs of rows whose labels differ."""
    miss: float | None = None
    """For a regressor, the mean absolute error."""
    miss_standard_error: float = 0


class SpanVerdict(Config):
    """What a run made of a span. Data without spans gets one verdict, on its new rows."""

    name: str
    """The span's date or number; empty for data without spans."""
    digest: str
    verdict: Literal["good", "spoilt", "empty", "repeat", "unreadable"]
    reason: str = ""
    used: bool = True
    """Whether it is among the examples. A spoilt one that is gets the candidate rejected, for a person to decide."""
    agreement: Agreement | None = None
    """The champion's, where the span is later than all that the champion knew."""


def span_digest(file_digests: Iterable[str]) -> str:
    """A verdict holds for these contents, under any name."""
    return hashlib.sha256("".join(sorted(file_digests)).encode()).hexdigest()[:32]
