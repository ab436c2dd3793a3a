"""The slot graph against pandas."""

import json
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
import tensorflow_transform as tft

from refit_components.data.config import ColumnType, DataConfig
from refit_components.data.examples import ExampleSet, read_examples
from refit_components.data.files import find_files
from refit_components.data.ingest.stages import ingest
from refit_components.data.spec import Column, IngestRequest, SplitRule, TableSpec
from refit_components.data.values import dates
from refit_components.data.values.convert import CONVERTERS
from refit_components.features.feature_types import FEATURE_TYPES, lay_out
from refit_components.features.graph import SlotGraph
from refit_components.features.inputs import from_arrow, input_specs
from refit_components.features.plan import SlotPlan, last_day_of
from refit_components.features.stages import build_slots
from refit_components.kind import model_config
from refit_components.runtime.stages import Workers

pytestmark = pytest.mark.pipeline


def slots_of(column, values, vocabulary=None, gaps=False):
    table = TableSpec(columns=(column,), features=(column.name,))
    vocabularies = {column.name: pa.array(vocabulary)} if vocabulary else {}
    plan = SlotPlan(model="{}", table=table, layout=lay_out(table.feature_columns, [column.name] * gaps, vocabularies))
    return SlotGraph(plan, vocabularies, None)({column.name: tf.constant(values)}, len(values))


def lists(sparse):
    return tf.RaggedTensor.from_sparse(sparse).to_list()


def test_every_kind_of_feature_has_a_converter_and_a_class():
    assert set(get_args(ColumnType)) == set(CONVERTERS) == set(FEATURE_TYPES)


@pytest.mark.parametrize("form", dates.FORMATS, ids=lambda form: form.example)
def test_the_reader_and_the_graph_know_every_date_format(form):
    assert dates.parse_dates(pa.array([form.example]), form.day_first).to_pylist() == [pd.Timestamp("2024-01-31")]
    dense = slots_of(Column(name="t", type="timestamp", day_first=form.day_first), [form.example]).dense
    assert dense["t_days"].numpy().tolist() == [(pd.Timestamp("2024-01-31") - pd.Timestamp(0)).days]


def test_what_is_no_date_to_the_reader_is_none_to_the_graph():
    texts = ["2023-02-29", "1900-02-29", "31.04.2024", "2024-13-01", "2024-01-31 25:00", "2024-01-31 10:00 or so"]
    assert dates.parse_dates(pa.array(texts), strict=False).null_count == len(texts)
    for text in texts:
        with pytest.raises(tf.errors.InvalidArgumentError, match="not a clear date"):
            slots_of(Column(name="t", type="timestamp"), [text])


@pytest.mark.parametrize(("stored_format", "given"), [(1, "b"), (2, "a")])
def test_only_a_graph_of_format_1_replaces_a_value_twice(stored_format, given):
    column = Column(name="x", type="category", replace={"a": "b", "b": "c"})
    table = TableSpec(columns=(column,), features=("x",))
    stored = SlotPlan(format=stored_format, model="{}", table=table, layout={}).model_dump_json(exclude_none=True)
    plan = SlotPlan.parse(stored.encode(), "slots.json")
    assert (plan.table, plan.settings) == (table, "{}" if stored_format == 1 else None)
    assert from_arrow(pa.table({"x": ["b"]}), plan.features)["x"].numpy().tolist() == [given.encode()]


def test_slots_are_ordered_by_kind_then_by_name():
    kinds = {
        "v": "vector",
        "v_a": "number",
        "b": "number",
        "gappy": "number",
        "a": "weighted",
        "t": "list",
        "c": "category",
    }
    columns = tuple(Column(name=name, type=kind, width=11) for name, kind in kinds.items())
    vocabularies = {name: pa.array(["x"]) for name in "atc"}
    layout = lay_out(columns, ["gappy"], vocabularies)
    assert layout.names == ("b", *(f"v_{index}" for index in range(11)), "v_a", "a", "gappy", "c", "t")


@pytest.mark.parametrize(("learns_eval", "last"), [(False, 80), (True, 90)])
def test_in_a_time_split_the_last_stretch_that_is_learnt_and_all_after_it_are_one_day(learns_eval, last):
    split = SplitRule(by="time", time="t", cutoff=90 * 86400)
    columns = tuple(Column(name=name, type="timestamp") for name in ("t", "due"))
    table = TableSpec(columns=columns, features=("t", "due"), split=split, newest_time=100 * 86400)
    plan = SlotPlan(
        model="{}", table=table, layout=lay_out(table.feature_columns, [], {}), last_day=last_day_of(table, learns_eval)
    )
    dates = tf.constant(["1970-01-11", "1970-04-11", "1971-01-01", ""])
    dense = SlotGraph(plan, {}, None)({"t": dates, "due": dates}, 4).dense
    np.testing.assert_array_equal(dense["t_days"], [10, last, last, np.nan])
    np.testing.assert_array_equal(dense["due_days"], [10, 100, 365, np.nan])
    np.testing.assert_array_equal(dense["t_month"], [1, 4, 1, np.nan])


def test_timestamps_become_calendar_features():
    moments = pd.to_datetime(np.random.default_rng(0).integers(-(10**9), 4 * 10**9, 500), unit="s")
    dense = slots_of(Column(name="t", type="timestamp"), [*moments.astype(str), "2024-02-29", ""]).dense
    moments = moments.append(pd.DatetimeIndex(["2024-02-29", None]))
    expected = {
        "t_days": (moments - pd.Timestamp(0)) / pd.Timedelta("1D"),
        "t_month": moments.month,
        "t_day": moments.day,
        "t_weekday": moments.dayofweek,
        "t_hour": (moments - moments.normalize()) / pd.Timedelta("1h"),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(dense[name], values, rtol=1e-6)


def test_a_stored_zero_is_not_missing():
    column = Column(name="x", type="number", missing=("-999",))
    _, values = slots_of(column, [0.0, np.nan, -999.0, np.inf], gaps=True).sparse_floats["x"]
    assert lists(values) == [[0], [], [], [np.inf]]


def test_serving_reads_a_category_as_the_reader_does():
    column = Column(name="c", type="category", missing=("?",), replace={"N.Y.": "NY"}, spellings=("NY", "LA"))
    ids = slots_of(column, ["LA", " ny ", "N.Y.", "?", "", "Oslo"], ["NY", "LA"]).sparse_ints["c"]
    assert lists(ids) == [[1], [0], [0], [], [], [2]]


def test_any_column_names_make_a_signature(tmp_path):
    names = ["Age", "age", "a-b", "a_b", "a b", "größe", "1st", "self", "_x", "<b>"]
    specs = input_specs([Column(name=name, type="number") for name in names])
    assert {"Age", "a-b", "1st", "gr__e"} < set(specs)
    total = tf.function(lambda columns: {"sum": tf.add_n(list(columns.values()))}).get_concrete_function(specs)
    tf.saved_model.save(tf.Module(), str(tmp_path), signatures={"total": total})
    assert tf.saved_model.load(str(tmp_path)).signatures["total"](**dict.fromkeys(specs, tf.ones(1)))["sum"] == len(
        names
    )


def test_weighted_lists():
    column = Column(name="w", type="weighted", separator="|")
    ids, weights = slots_of(column, ["a:b:0.5| c : 0", "", "new:-2"], ["c", "a:b"]).sparse_floats["w"]
    assert (lists(ids), lists(weights)) == ([[1, 0], [], [2]], [[0.5, 0], [], [-2]])


def test_serving_reads_dates_that_are_written_as_numbers():
    column = Column(name="t", type="timestamp")
    written = slots_of(column, ["2024-03-03", "2024-03-04 12:00:00"] * 2).dense
    np.testing.assert_array_equal(
        slots_of(column, ["20240303", "20240304120000", "45354", "45355.5"]).dense["t_days"], written["t_days"]
    )


def test_the_transform_graph_gives_the_transformed_examples(tmp_path):
    """Slots itself takes shortcuts round the graph."""
    random, rows = np.random.default_rng(0), 300
    cells = {
        "size": random.integers(0, 50, rows),
        "gappy": random.choice(["1.5", "", "7"], rows),
        "colour": random.choice(["red", "Red", "blue", ""], rows),
        "day": random.choice(["2024-01-31", "2024-02-29 10:30", ""], rows),
        "tags": random.choice(["a|b", "c", ""], rows),
        "label": random.integers(0, 2, rows),
    }
    pd.DataFrame(cells).to_csv(tmp_path / "rows.csv", index=False)
    data = DataConfig(train="rows.csv", types={"tags": {"type": "list", "separator": "|"}, "day": "timestamp"})
    model, raw = {"kind": "gbdt", "label": "label"}, ExampleSet(tmp_path / "raw")
    request = IngestRequest(data, model_config(model).roles())
    spec = ingest(request, find_files(data, str(tmp_path)), raw.location, tmp_path / "cache", Workers())
    files = [("train", path) for path in raw.files("train")]
    build_slots(json.dumps(model), spec, files, str(tmp_path / "graph"), str(tmp_path / "slots"), Workers())

    graph = tf.saved_model.load(tft.TFTransformOutput(str(tmp_path / "graph")).transform_savedmodel_dir)
    (table,) = raw.tables("train", spec.feature_columns)
    (stored,) = read_examples(*ExampleSet(tmp_path / "slots").files("train"))
    outputs = graph.transform_fn(from_arrow(table, spec.feature_columns))
    assert len(outputs) == 10  # one for each column, but five for the day and two for the number with gaps
    for name, tensor in outputs.items():
        is_sparse = isinstance(tensor, tf.SparseTensor)
        expected = lists(tensor) if is_sparse else [[] if np.isnan(x) else [x] for x in tensor.numpy().tolist()]
        assert [row or [] for row in stored[name].to_pylist()] == expected, name
