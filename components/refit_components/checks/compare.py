"""Finds drift, new categories, gaps and jumps in the row count. Missing columns and changed types stop ExampleGen."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from typing import Any

import tensorflow_data_validation as tfdv
from tensorflow_metadata.proto.v0 import anomalies_pb2, schema_pb2

from refit_components.checks.config import Check, ChecksConfig
from refit_components.data.spec import TableSpec

_ROWS_FOR_DRIFT = 200  # below this, histograms of the same source differ by more than the limit


def compare_columns(
    config: ChecksConfig, today: Any, earlier: Any, schema: Any, names: set[str]
) -> tuple[Any, dict[str, float], list[tuple[Check, str]]]:
    """TFDV's anomalies, each column's drift and what to tell the user. `earlier` and `schema` are the champion's."""
    present, was_present = _presence(today), _presence(earlier)
    expected = schema_pb2.Schema(string_domain=schema.string_domain)
    for feature in schema.feature:
        if feature.name in names and present.get(feature.name):
            held = expected.feature.add(name=feature.name, type=feature.type)
            if feature.domain:
                held.domain = feature.domain
            distance = "infinity_norm" if feature.type == schema_pb2.BYTES else "jensen_shannon_divergence"
            if min(today.datasets[0].num_examples, earlier.datasets[0].num_examples) >= _ROWS_FOR_DRIFT:
                getattr(held.drift_comparator, distance).threshold = config.drift
    anomalies = tfdv.validate_statistics(today, expected, previous_statistics=earlier)
    drift = {
        info.path.step[0]: info.drift_measurements[0].value
        for info in anomalies.drift_skew_info
        if info.drift_measurements
    }

    found: list[tuple[Check, str]] = [
        (
            "drift",
            f"{name!r} has drifted from the champion's data by {distance:.2f}; checks.drift allows {config.drift:g}.",
        )
        for name, distance in sorted(drift.items())
        if distance > config.drift
    ]
    for info in sorted(anomalies.anomaly_info.values(), key=lambda info: info.path.step[0]):
        name = info.path.step[0]
        for reason in info.reason if name in names else ():
            if reason.type == anomalies_pb2.AnomalyInfo.ENUM_TYPE_UNEXPECTED_STRING_VALUES:
                values = reason.description.partition(": ")[2].strip(". ")
                found.append(("new_categories", f"{name!r} has values that the champion never saw: {values[:200]}."))
    for name in sorted(names & was_present.keys()):
        if present.get(name, 0) < was_present[name] - config.gaps:
            shares = f"{1 - present.get(name, 0):.0%} of rows, against {1 - was_present[name]:.0%} for the champion"
            found.append(("gaps", f"{name!r} is missing in {shares}."))
    return anomalies, drift, found


def _presence(statistics_: Any) -> dict[str, float]:
    dataset = statistics_.datasets[0]
    return {
        feature.path.step[0]: getattr(feature, feature.WhichOneof("stats")).common_stats.num_non_missing
        / dataset.num_examples
        for feature in dataset.features
        if feature.WhichOneof("stats")
    }


def compare_row_counts(
    config: ChecksConfig, today: TableSpec, earlier: TableSpec | None
) -> Iterator[tuple[Check, str]]:
    """One half-written span hardly moves the total of a window, so spans are compared with spans."""
    if usual_rows := today.span_rows[:-1] or (earlier.span_rows if earlier and today.span_rows else ()):
        subject, rows, usual, other = (
            "The newest span",
            today.span_rows[-1],
            statistics.median(usual_rows[-7:]),
            "earlier spans",
        )
    elif earlier:
        subject, rows, usual, other = "The data", sum(today.rows.values()), sum(earlier.rows.values()), "the champion"
    else:
        return
    if min(rows, usual) < (1 - config.row_count) * max(rows, usual):
        doubt = " Is a file half-written?" if rows < usual else ""
        yield "row_count", f"{subject} has {rows:,} rows, against {usual:,.0f} for {other}.{doubt}"
