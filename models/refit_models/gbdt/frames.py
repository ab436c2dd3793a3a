"""Reads NumPy arrays, pandas frames and SciPy sparse matrices as slots."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from refit_models.core.config import Config
from refit_models.core.errors import InputError
from refit_models.slots import SlotLayout, SlotRows, SparseRows, SparseSlot


class InputColumns(Config):
    """The record of how an estimator's input columns became slots, so that later input is read alike."""

    count: int
    sparse: bool = False
    """Whether they are the ids of one sparse float slot."""
    categories: dict[int, tuple[bool | int | float | str, ...]] = {}  # noqa: RUF012
    """The values seen in each categorical column, by its place."""

    @property
    def numbers(self) -> list[int]:
        """The places of the columns that are dense slots."""
        return [] if self.sparse else [i for i in range(self.count) if i not in self.categories]

    @property
    def layout(self) -> SlotLayout:
        """The slots. A category has one id more than the values seen, for all that were not."""
        return SlotLayout(
            dense=tuple(map(slot_name, self.numbers)),
            sparse_floats=(SparseSlot(name="x", size=self.count, multivalued=True),) if self.sparse else (),
            sparse_ints=tuple(SparseSlot(name=slot_name(i), size=len(seen) + 1) for i, seen in self.categories.items()),
        )

    def extended(self, frame: Any) -> tuple["InputColumns", dict[str, np.ndarray]]:
        """These columns with the frame's new categories added, and for `renumber` the new id of each old one."""
        if not isinstance(frame, pd.DataFrame) or frame.shape[1] != self.count:
            return self, {}
        categories, new_ids = {}, {}
        for i, seen in self.categories.items():
            known = set(seen)
            categories[i] = (*seen, *(value for value in _values(frame.iloc[:, i]) if value not in known))
            new_ids[slot_name(i)] = np.append(np.arange(len(seen)), len(categories[i]))
        return self.model_copy(update={"categories": categories}), new_ids

    def slots(self, matrix: Any, frame: Any) -> SlotRows:
        """The input as slots. `matrix` is its checked numbers, and `frame` all of it, for its categories."""
        if self.sparse:  # in a dense array, zero is then absent, as in SciPy's own conversion
            matrix = scipy.sparse.csr_matrix(matrix)
            offsets, ids, values = (
                matrix.indptr.astype(np.int64),
                matrix.indices.astype(np.int32, copy=False),
                matrix.data,
            )
            known = ~np.isnan(values)
            if not known.all():
                known_before = np.r_[0, np.cumsum(known)]
                offsets, ids, values = known_before[offsets], ids[known], values[known]
            entries = SparseRows(offsets, ids, values)
            return SlotRows(self.layout, np.zeros((matrix.shape[0], 0), np.float32), (entries,))
        ints = tuple(_category(frame.iloc[:, i], seen) for i, seen in self.categories.items())
        return SlotRows(self.layout, matrix.toarray() if scipy.sparse.issparse(matrix) else matrix, (), ints)


def slot_name(place: int) -> str:
    """The name of a column's slot. It is padded, so that names sort as the columns' places do."""
    return f"{place:09}"


def _values(column: pd.Series) -> tuple[Any, ...]:
    """A column's distinct values in order, numbers before text."""
    values = {_plain(value) for value in column.dropna().unique().tolist()}
    return tuple(sorted(values, key=lambda value: (isinstance(value, str), value)))


def find_categories(x: Any) -> dict[int, tuple[Any, ...]]:
    """The values of each column of a frame whose type is categorical or text."""
    if not isinstance(x, pd.DataFrame):
        return {}
    found = {}
    for i, (name, column) in enumerate(x.items()):
        is_text = pd.api.types.infer_dtype(column.dropna() if column.dtype == object else column) in (
            "string",
            "mixed",
            "mixed-integer",
        )
        if is_text or isinstance(column.dtype, pd.CategoricalDtype):
            found[i] = _values(column)
        elif column.dtype.kind in "mM":
            raise InputError(f"Column {name!r} holds times. Turn it into numbers, such as seconds or the weekday.")
    return found


def numbers_of(frame: pd.DataFrame) -> np.ndarray:
    """A frame as a float32 matrix, with NaN for each of pandas' gaps."""
    columns = [
        column.to_numpy(np.float32, na_value=np.nan) if column.dtype != object else _from_objects(column)
        for _, column in frame.items()
    ]
    return np.array(columns, np.float32).reshape(-1, len(frame)).T


def _from_objects(column: pd.Series) -> np.ndarray:
    return np.where(column.isna(), np.nan, column.to_numpy()).astype(np.float32)


def _plain(value: Any) -> Any:
    """The value as something that JSON keeps. An interval or a date goes by its text."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, int | str) or (isinstance(value, float) and np.isfinite(value)) else str(value)


def _category(column: pd.Series, seen: tuple[Any, ...]) -> SparseRows:
    """A column's ids. It matches by value, since a frame's own codes change with its list of categories."""
    codes, values = pd.factorize(column)
    places = {value: i for i, value in enumerate(seen)}
    ids = np.array([places.get(_plain(value), len(seen)) for value in values], np.int32)
    return SparseRows(np.r_[0, np.cumsum(codes >= 0)], ids[codes[codes >= 0]])
