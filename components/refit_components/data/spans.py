"""What is known of a span: one delivery of data, such as a day's files."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from refit_models.core.config import Config


class Agreement(Config):
    """How well a model's answers go with the labels of some rows. `screening.agreement` has the definition."""

    rows: int
    value: float | None
    """From -1 to 1, and 0 for shuffled labels. None where no two labels differ."""
    standard_error: float = 0
    varied: float = 0
    """The share of pairs of rows whose labels differ."""
    miss: float | None = None
    """For a regressor, the mean absolute error."""
    miss_standard_error: float = 0
    squared_miss: float | None = None
    """And the mean squared error, which shows a few wild labels."""
    squared_miss_standard_error: float = 0
    shares: dict[str, float] = Field(default_factory=dict)
    """For a classifier, each class's share of the labels."""
    known: dict[str, float] = Field(default_factory=dict)
    """For each column of ids, categories or words, the share of the rows' values that the model knows."""


class SpanVerdict(Config):
    """What a run made of a span. Data without spans gets one verdict, on its new rows."""

    name: str
    """The span's date or number; empty for data without spans."""
    digest: str
    """Of its files and of how they are read. A verdict holds while this stays the same."""
    verdict: Literal["good", "unusual", "spoilt", "empty", "repeat", "unreadable"]
    reason: str = ""
    used: bool = True
    """Whether it is among the examples. A spoilt one that is gets the candidate rejected, for a person to decide."""
    agreement: Agreement | None = None
    """The champion's, where it could score the span."""
