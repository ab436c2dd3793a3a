"""What a Trainer or an Evaluator hands to the report."""

from typing import Literal

from refit_models.core.config import Config


class ReportFigure(Config):
    """A table or a chart. It holds plain text and numbers, never markup."""

    model_config = {"allow_inf_nan": True}  # noqa: RUF012

    title: str
    form: Literal["table", "bars", "lines", "calibration"]
    """In a chart, the first column gives the bars' names or the x values, and each further one a series."""
    columns: dict[str, list[str | int | float | None]]
    caption: str = ""
