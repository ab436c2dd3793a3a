"""Finds stamps: columns that describe an export and say nothing about a row, such as `exported_at` or `batch_id`.

A stamp has one value in every row, or is a time that covers only minutes. The next export gives the same rows another.
In a split's key it would deal them out anew each night, and the champion would be judged on rows that it learnt.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from refit_components.data import inference
from refit_components.data.config import DAY
from refit_components.data.hashes import hash_keys
from refit_components.data.inference import ColumnStatistics
from refit_components.data.spec import Column, TableSpec
from refit_components.data.values.cells import CellError
from refit_components.data.values.dates import parse_dates

_LONGEST_EXPORT = 30 * 60  # seconds


def stamp_value(statistics: ColumnStatistics, rows: int, is_time: bool, in_a_series: bool) -> str | None:
    """Returns one of a column's values if it is a stamp in a delivery of so many rows, and otherwise None.

    In a series of spans, what a span's rows share is mostly real, such as their day or its weather. There only a time
    of day is a stamp.
    """
    if not statistics.extremes or sum(statistics.counts.values()) < rows:  # a gap says something about its row
        return None
    value = statistics.extremes[0]
    if not is_time:
        return value if len(set(statistics.extremes)) == 1 and not in_a_series else None
    # Texts that sort between two nearby times start as those do, and so are near them too.
    times = _times(statistics.extremes, bool(inference.day_is_first([statistics])))
    is_real_day = in_a_series and not (times % DAY).any()
    return value if np.ptp(times) <= _LONGEST_EXPORT and not is_real_day else None


def is_same_value(one: str, other: str) -> bool:
    """Tells whether two cells are the same to the hash of a key, as `1` and `1.0` are."""
    first, second = hash_keys(pa.table({"cell": [one, other]}), [Column(name="cell", type="category")])
    return bool(first == second)


def stamps_in_statistics(spec: TableSpec, statistics: bytes) -> dict[str, str]:
    """Returns the stamps of a version that did not record them, from StatisticsGen's file of its training rows."""
    from tensorflow_metadata.proto.v0 import statistics_pb2

    stamps = {}
    for dataset in statistics_pb2.DatasetFeatureStatisticsList.FromString(statistics).datasets[:1]:
        for feature in dataset.features:
            name, numbers, texts = feature.path.step[0], feature.num_stats, feature.string_stats
            if name not in spec.features or numbers.common_stats.num_missing or texts.common_stats.num_missing:
                continue
            values = [bucket.label for bucket in texts.rank_histogram.buckets]
            if spec[name].type == "number" and numbers.min == numbers.max:
                stamps[name] = repr(numbers.min)
            elif spec[name].type == "category" and len(values) == 1:
                stamps[name] = values[0]
            elif spec[name].type == "timestamp" and values and np.ptp(_times(values, None)) <= _LONGEST_EXPORT:
                stamps[name] = min(values)
    return stamps


def _times(texts: Sequence[str], day_first: bool | None) -> np.ndarray:
    """Returns the Unix times of dates, or NaN if one cannot be read. The typing of the cells reports that."""
    try:
        return parse_dates(pa.array(texts, pa.string()), day_first).cast(pa.int64()).to_numpy(False)
    except CellError:
        return np.array([np.nan])
