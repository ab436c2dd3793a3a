"""TensorFlow Data Validation's statistics generators, which it offers only inside a Beam transform."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow_data_validation as tfdv
from tensorflow_data_validation.statistics import stats_impl


@functools.cache
def generators() -> list[Any]:
    """Each is a combiner: `create_accumulator`, `add_input`, `compact` and `merge_accumulators`."""
    return list(stats_impl.get_generators(tfdv.StatsOptions(), in_memory=True))


def statistics_of(accumulators: Sequence[Any]) -> Any:
    """A `DatasetFeatureStatisticsList`, from one accumulator for each of `generators`."""
    return stats_impl.extract_statistics_output(accumulators, generators())
