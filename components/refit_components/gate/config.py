"""The `gate` section of a job: limits that add to the default rules."""

from pydantic import Field

from refit_models.core.config import Config


class Limits(Config):
    """Bounds on one metric."""

    min: float | None = None
    """The least value that passes."""
    max: float | None = None
    """The greatest value that passes."""
    max_drop: float | None = Field(None, ge=0)
    """How much worse than the champion, and than the anchor, the candidate may be. Absolute."""


class GateRule(Limits):
    """An entry of `gate`."""

    slices: dict[str, Limits] = Field(default_factory=dict)
    """For a column, bounds that hold for each of its values with at least 30 rows in `eval`."""
