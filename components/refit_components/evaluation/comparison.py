"""Stored versions and other systems side by side, as `refit evaluate` shows them."""

from pydantic import Field

from refit_components.gate.evidence import Estimate
from refit_models.core.config import Config


class Difference(Config):
    """A metric, less that of the model it is compared with, by the paired bootstrap."""

    value: float
    low: float
    high: float
    """With `low`, the 95% interval."""
    p_value: float
    """Two-sided, for no difference."""


class Comparison(Config):
    """The metrics of stored versions, by number, and of other systems, by file. Each inner key is a metric."""

    estimates: dict[int | str, dict[str, Estimate]]
    differences: dict[int | str, dict[str, Difference]] = Field(default_factory=dict)
    """From the first of `estimates`, for each of the others."""
    learnt: dict[int, float | None] = Field(default_factory=dict)
    """For a version, the share of the rows that it has learnt. None where that cannot be told."""
    signatures: dict[str, str] = Field(default_factory=dict)
    """How to reproduce each metric, where its library says."""
