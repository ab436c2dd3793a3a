"""How large a request may be. Past a limit it is refused before the model sees it."""

from typing import Any

from refit_models.core.errors import InputError

MOST_BYTES = 8 << 20
MOST_ROWS = 10_000
MOST_CELLS = 1_000_000
"""Rows times `top`, and rows times the longest list, to which the others are padded."""


class TooLarge(InputError):
    """A request that is over a limit. It is answered with 413."""


def refuse_bytes(count: int) -> None:
    if count > MOST_BYTES:
        raise TooLarge(f"The body is larger than {MOST_BYTES >> 20} MiB; send fewer rows at a time.")


def refuse_rows(count: int) -> None:
    if count > MOST_ROWS:
        raise TooLarge(f"The request has {count:,} rows, and the limit is {MOST_ROWS:,}; send fewer at a time.")


def refuse_cells(rows: list[Any], top: int) -> None:
    """Refuses a request that is small as JSON, but whose answer or padded lists would not be."""
    cells = (cell for row in rows if isinstance(row, dict) for cell in row.values())
    longest = max((len(cell) for cell in cells if isinstance(cell, list)), default=0)
    for size, what in ((top, "`top`"), (longest, "the longest list")):
        if len(rows) * size > MOST_CELLS:
            raise TooLarge(f"The rows times {what} are over the limit of {MOST_CELLS:,}; send fewer at a time.")
