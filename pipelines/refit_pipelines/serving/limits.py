"""How large a request may be, on any route, and the pieces in which a large one is answered.

Past a limit it is refused before the model sees it.
"""

from collections.abc import Iterable
from typing import Any

from refit_models.core.errors import InputError

MOST_BYTES = 8 << 20
MOST_ROWS = 10_000
MOST_CELLS = 1_000_000
"""Rows times `top`, and rows times the longest list, to which the others are padded."""
UPLOAD_SECONDS = 20.0
"""For a request's headers, and again for its body."""
SMALL_BYTES = 1 << 17
"""A larger body is parsed only in its turn among the large requests."""
_ROWS_IN_A_PIECE, _CELLS_IN_A_PIECE = 500, 10_000


class TooLarge(InputError):
    """A request that is over a limit. It is answered with 413."""


def refuse_bytes(count: int) -> None:
    if count > MOST_BYTES:
        raise TooLarge(f"The body is larger than {MOST_BYTES >> 20} MiB; send fewer rows at a time.")


def pieces(rows: int, cells: Iterable[Any], top: Any) -> list[slice]:
    """Cuts a request's rows into pieces that each take a moment, or refuses it.

    A request may be small as JSON, though its answer or its padded lists would not be. `cells` are its rows' values.
    """
    if type(top) is not int or top < 1:
        raise InputError(f"`top` must be a whole number, and at least 1, but is {str(top)[:20]}.")
    if rows > MOST_ROWS:
        raise TooLarge(f"The request has {rows:,} rows, and the limit is {MOST_ROWS:,}; send fewer at a time.")
    longest = max((len(cell) for cell in cells if type(cell) is list), default=0)
    for size, what in ((top, "`top`"), (longest, "the longest list")):
        if rows * size > MOST_CELLS:
            raise TooLarge(f"The rows times {what} are over the limit of {MOST_CELLS:,}; send fewer at a time.")
    step = max(1, min(_ROWS_IN_A_PIECE, _CELLS_IN_A_PIECE // max(top, longest)))
    return [slice(start, start + step) for start in range(0, max(rows, 1), step)]
