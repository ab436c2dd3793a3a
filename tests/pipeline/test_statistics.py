"""Refit's statistics against TensorFlow Data Validation's, and against NumPy."""

import numpy as np
import pyarrow as pa
import pytest
import tensorflow_data_validation as tfdv
from tensorflow_data_validation.statistics.stats_impl import generate_statistics_in_memory

from refit_components.data.statistics import merge, statistics_of, summarize

pytestmark = pytest.mark.pipeline
ROWS = 30_000


def lists(rows, item):
    return pa.array(rows, pa.large_list(item))


def in_parts(table, rows=700):
    """Merged one after another, which thins the points out most often."""
    total = {}
    for start in range(0, len(table), rows):
        total = merge([total, summarize(table.slice(start, rows))])
    return statistics_of(total)


def by_name(statistics):
    return {feature.path.step[0]: feature for feature in statistics.datasets[0].features}


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    words = [f"wörd {number}".encode() for number in random.zipf(1.5, ROWS)]
    return pa.table(
        {
            "rising": lists(np.sort(random.lognormal(size=ROWS))[:, None].tolist(), pa.float32()),
            "mostly 0": lists([None if x < 0.1 else [max(x - 0.7, 0)] for x in random.random(ROWS)], pa.float32()),
            "whole": lists(random.integers(0, 5, (ROWS, 1)).tolist(), pa.int64()),
            "word": lists([[word] for word in words], pa.large_binary()),
            "tags": lists([words[row : row + row % 4] or None for row in range(ROWS)], pa.large_binary()),
            "empty": lists([None] * ROWS, pa.float32()),
        }
    )


def test_counts_moments_and_schema_are_tfdv_s(table):
    ours, theirs = in_parts(table), generate_statistics_in_memory(table.to_batches()[0])
    assert tfdv.infer_schema(ours, False) == tfdv.infer_schema(theirs, False)
    assert ours.datasets[0].num_examples == ROWS
    for name, expected in by_name(theirs).items():
        side = expected.WhichOneof("stats")
        found, expected = getattr(by_name(ours)[name], side), getattr(expected, side)
        for field in ("num_non_missing", "num_missing", "min_num_values", "max_num_values", "tot_num_values"):
            assert getattr(found.common_stats, field) == getattr(expected.common_stats, field), (name, field)
        fields = ("mean", "std_dev", "min", "max", "num_zeros") if side == "num_stats" else ("unique", "avg_length")
        for field in fields:
            assert getattr(found, field) == pytest.approx(getattr(expected, field), rel=1e-4), (name, field)
        if side == "string_stats":
            assert found.top_values[:10] == expected.top_values[:10]


@pytest.mark.parametrize("name", ["rising", "mostly 0", "whole"])
def test_each_bucket_holds_the_values_up_to_its_end(table, name):
    values = table[name].combine_chunks().flatten().to_numpy()
    for histogram in by_name(in_parts(table))[name].num_stats.histograms:
        counts = np.cumsum([bucket.sample_count for bucket in histogram.buckets])
        for end, count in dict(zip([bucket.high_value for bucket in histogram.buckets], counts, strict=True)).items():
            assert count / len(values) == pytest.approx(np.mean(values <= end), abs=0.01)
        assert (histogram.buckets[0].low_value, histogram.buckets[-1].high_value) == (values.min(), values.max())


def test_infinities_stay_out_of_the_moments():
    table = pa.table({"x": lists([[1.0], [3.0], [np.inf], [-np.inf], [np.nan]], pa.float32())})
    numbers = by_name(in_parts(table, 2))["x"].num_stats
    assert (numbers.mean, numbers.std_dev, numbers.min, numbers.max) == (2, 1, -np.inf, np.inf)
    assert [(one.num_nan, sum(b.sample_count for b in one.buckets)) for one in numbers.histograms] == [(1, 4)] * 2


def test_of_very_many_texts_the_commonest_are_kept_and_the_rest_estimated():
    texts = [[b"usual" if row % 10 == 0 else b"%d" % row] for row in range(100_000)]
    found = by_name(in_parts(pa.table({"id": lists(texts, pa.large_binary())}), 20_000))["id"].string_stats
    assert (found.top_values[0].value, found.top_values[0].frequency) == ("usual", 10_000)
    assert found.unique == pytest.approx(90_001, rel=0.03)
