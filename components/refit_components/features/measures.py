"""What the examples of a stock component hold, which their schema does not fully say."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.examples import read_examples
from refit_components.data.values.cells import is_list, lengths

_EXACT_IN_FLOAT32 = 2**24


@dataclass(frozen=True)
class FeatureMeasures:
    dtype: Literal["int64", "float", "bytes"] | None = None
    rows: int = 0
    """That have a value."""
    longest: int = 0
    has_long_integers: bool = False


@dataclass
class Measures:
    rows: int = 0
    features: dict[str, FeatureMeasures] = field(default_factory=dict)

    def of(self, name: str) -> FeatureMeasures:
        return self.features.get(name, FeatureMeasures())


def merge(parts: Iterable[Measures]) -> Measures:
    total = Measures()
    for part in parts:
        total.rows += part.rows
        for name, new in part.features.items():
            old = total.of(name)
            total.features[name] = FeatureMeasures(
                old.dtype or new.dtype,
                old.rows + new.rows,
                max(old.longest, new.longest),
                old.has_long_integers or new.has_long_integers,
            )
    return total


def measure_file(path: str) -> Measures:
    return merge(
        Measures(len(table), {name: _measure(table[name].combine_chunks()) for name in table.column_names})
        for table in read_examples(path)
    )


def _measure(cells: pa.Array) -> FeatureMeasures:
    if not is_list(cells) or not len(items := cells.flatten()):
        return FeatureMeasures()
    counts = lengths(cells)
    found = FeatureMeasures("bytes", int((counts > 0).sum()), int(counts.max()))
    if pa.types.is_integer(items.type):
        is_long = pc.max(pc.abs(items)).as_py() > _EXACT_IN_FLOAT32
        return dataclasses.replace(found, dtype="int64", has_long_integers=is_long)
    return dataclasses.replace(found, dtype="float") if pa.types.is_floating(items.type) else found
