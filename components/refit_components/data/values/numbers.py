"""Numbers as people write them, with either decimal mark and with marks between their thousands."""

import contextlib

import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.values.cells import as_text, blanked, firsts, is_list, is_numeric, matches, refuse

_SIGN = r"[-+−]?"
_SPACES = r" '’\x{a0}\x{202f}"


def _written_with(mark: str, group: str) -> str:
    """Returns the pattern of a number with this decimal mark, whose thousands `group` or a space may divide."""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+)"
    return rf"{_SIGN}(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|inf|infinity)"


NUMBER = {".": _written_with(".", ","), ",": _written_with(",", ".")}
"""The pattern of a number, for each decimal mark."""
NO_NUMBER = r"-?nan|na|n/a|#n/a|<na>|null|none|\\N"
"""What programs write for a missing number. Among text these stay values: NA is Namibia."""


def ignorable_marks(decimal: str) -> str:
    """Returns the pattern of what a number can do without: a plus sign, and the marks between its thousands."""
    return rf"^\+|[{'.,'.replace(decimal, '')}{_SPACES}]"


def parse_numbers(cells: pa.Array, decimal: str = ".", strict: bool = True) -> pa.Array:
    """Reads cells as float64, with null for a missing value.

    A cell that is no number raises CellError if `strict`, and otherwise counts as missing.
    """
    if is_list(cells):
        cells = firsts(cells)
    numbers = None
    # Arrow's own cast is far faster than the patterns, and reads most files.
    if is_numeric(cells) or decimal == ".":
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            numbers = cells.cast(pa.float64(), safe=False)
    if numbers is None:
        numbers = _parse_written(as_text(cells), decimal, strict)
    gaps = pc.is_nan(numbers)
    return blanked(numbers, gaps) if pc.any(gaps).as_py() else numbers


def _parse_written(cells: pa.Array, decimal: str, strict: bool) -> pa.Array:
    good = matches(cells, NUMBER[decimal])
    if strict:
        bad = ~good & cells.is_valid().to_numpy(False) & ~matches(cells, NO_NUMBER)
        refuse(
            cells,
            bad,
            "which is not a number; correct it, list it under data.missing, or accept the change with "
            "data.types (category) or model.exclude",
        )
    digits = pc.replace_substring_regex(blanked(cells, ~good), ignorable_marks(decimal), "")
    return pc.replace_substring(pc.replace_substring(digits, "−", "-"), ",", ".").cast(pa.float64())
