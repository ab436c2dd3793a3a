"""Work on distinct values, and the bounded sample, against the plain way."""

import numpy as np
import pyarrow as pa
import pytest

from refit_components.data.hashes import hash_keys, mix, sample_rows
from refit_components.data.spec import Column
from refit_components.data.values.cells import CellError, by_value, clean, encoded
from refit_components.data.values.convert import convert

CELLS = {
    "number": ["1", " 1", "1,200", "2.5", "NA"],
    "category": ["a", "A", " a", "b", "12.0"],
    "timestamp": ["2024-01-31", "31 Jan 2024", "2024-02-01 10:00"],
    "list": ["a|b", "b| a|?", "c"],
    "text": ["One", "Two words"],
}


@pytest.mark.parametrize("gaps", [0.3, 1])
@pytest.mark.parametrize("kind", CELLS)
def test_encoded_cells_give_the_same_values_and_keys(kind, gaps):
    random, column = np.random.default_rng(0), Column(name="x", type=kind, separator="|", spellings=("A", "b"))
    choices = (["", "?", None] if random.random() < gaps else CELLS[kind] for _ in range(200))
    cells = pa.array([one[random.integers(len(one))] for one in choices], pa.string())
    plain, fast = (by_value(one, lambda values: clean(values, ["?"], {})) for one in (cells, encoded(cells)))
    assert convert(fast, column).to_pylist() == convert(plain, column).to_pylist()
    assert hash_keys(pa.table({"x": fast}), [column]).tolist() == hash_keys(pa.table({"x": plain}), [column]).tolist()


def test_an_error_names_the_first_row_that_holds_the_value():
    with pytest.raises(CellError, match="'x' holds 'many'") as raised:
        convert(encoded(pa.array(["1", None, "1", "many", "2", "few", "many"])), Column(name="x", type="number"))
    assert raised.value.row == 3


@pytest.mark.parametrize("count", [1, 50, 999, 5000])
def test_a_sample_is_the_rows_with_the_lowest_ranks_in_whole_units(count):
    units = np.random.default_rng(0).integers(0, 400, 1000).astype(np.uint64)
    table = pa.table({"row": np.arange(1000), "unit": units})
    found = sample_rows((table.slice(at, 70) for at in range(0, 1000, 70)), count, lambda rows: rows["unit"].to_numpy())
    order = np.argsort(ranks := mix(units), kind="stable")
    expected = order if count >= 1000 else order[ranks[order] < ranks[order[count]]]
    assert (found["row"].to_pylist() if found else []) == expected.tolist()
