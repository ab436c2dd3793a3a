"""Random tables come back as they were written, and our own parsers end in a result or an InputError."""

import contextlib
import datetime
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from refit_components.data.conditions import parse_condition
from refit_components.data.config import FileFormat
from refit_components.data.files import DataFile
from refit_components.data.reader import Reader, ReadOptions, cells_of
from refit_components.data.spec import Column
from refit_components.data.values.convert import convert
from refit_components.data.values.dates import parse_dates
from refit_components.data.values.numbers import parse_numbers
from refit_models.core.errors import InputError
from refit_pipelines.job.file import load_job

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
CELLS = {
    "number": st.floats(allow_nan=False, allow_infinity=False, width=32),
    "category": st.text("aZ09é東🙂 ,;\"'\n\t|\\=", min_size=1, max_size=8).map(str.strip).filter(bool),
    "timestamp": st.datetimes(datetime.datetime(1900, 1, 1)).map(lambda moment: moment.isoformat(" ", "seconds")),
}
TABLES = st.lists(
    st.fixed_dictionaries({kind: st.none() | cells for kind, cells in CELLS.items()}), min_size=1, max_size=6
)


def pieces(*choices, most=12):
    return st.lists(st.sampled_from(choices), max_size=most).map("".join)


@contextlib.contextmanager
def file_named(name):
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, name)


@seeded
@given(TABLES, st.sampled_from(["csv", "jsonl", "parquet"]))
def test_a_table_comes_back_as_it_was_written(rows, ending):
    rows = [{"row": f"r{number}"} | row for number, row in enumerate(rows)]
    with file_named(f"rows.{ending}") as path:
        if ending == "jsonl":
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        else:
            getattr(pd.DataFrame(rows), f"to_{ending}")(path, index=False)
        (batch,) = Reader(DataFile(path=str(path)), ReadOptions(known=("row", *CELLS))).batches()
    for kind in CELLS:
        found = convert(cells_of(batch.cells, kind), Column(name=kind, type=kind)).to_pylist()
        assert found == [row[kind] for row in rows]


@seeded
@given(pieces("a", "label", ",", ";", "\t", '"', "\n", "\r", " ", "1", "\0", "\ufeff", "sep=", "Total", most=25))
def test_any_delimited_text(text):
    with file_named("rows.csv") as path, contextlib.suppress(InputError):
        path.write_bytes(text.encode())
        assert Reader(DataFile(path=str(path), format=FileFormat()), ReadOptions(known=("label",))).profile().rows


@seeded
@given(pieces("2024", "0", "1", "31", "99", "-", "/", ".", ",", ":", " ", "T", "jan", "pm", "e", "+", "−", "٣", most=9))
def test_any_date_or_number(text):
    for parse in (parse_dates, lambda cells: parse_dates(cells, True), parse_numbers, lambda x: parse_numbers(x, ",")):
        with contextlib.suppress(InputError):
            assert not np.isnan(parse(pa.array([text])).cast(pa.int64(), safe=False).to_numpy(False)).any()


@seeded
@given(
    pieces("x", "`a b`", "`", " > ", " == ", " in ", " and ", "not ", "(", ")", "[", "]", "1", "'a'", "-", ",", "\0")
)
def test_any_condition(text):
    with contextlib.suppress(ValueError):  # which the job file reports with its key
        assert parse_condition(text)


@seeded
@given(
    st.sampled_from(
        ["name", "data", "data.train", "data.types", "data.encoding", "model", "model.kind", "gate", "beam"]
    ),
    pieces(
        "a", "1", ": ", "{", "}", "[", "]", ", ", "!!int ", "!!set ", "!!binary ", "&x ", "*x", "? ", "<<", "~", most=6
    ),
)
def test_any_job_file(key, value):
    keys = {"name": "a", "data": {"train": "a.csv"}, "model": {"kind": "gbdt", "label": "y"}}
    section, _, inner = key.partition(".")
    keys[section] = keys[section] | {inner: "VALUE"} if inner else "VALUE"
    with file_named("job.yaml") as path, contextlib.suppress(InputError):
        path.write_text(json.dumps(keys).replace('"VALUE"', value))
        assert load_job(path).name
