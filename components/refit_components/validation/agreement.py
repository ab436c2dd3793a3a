"""How well a model's answers go with the labels of some rows, in one measure for every kind of model.

Take two rows with different labels, and let them trade labels. The agreement is the share of such pairs in which the
model prefers the labels as they are, less the share in which it prefers them traded (Somers, 1962). For two classes it
is 2·AUC − 1. It is 0 for shuffled labels and negative for inverted ones, and a shift in the classes' shares or in the
items' popularity leaves it alone.
"""

from __future__ import annotations

import dataclasses
import functools
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.hashes import sample_rows
from refit_components.features.probe import spread, stretches
from refit_components.gate.spans import Agreement, Harm, SpanVerdict, Standard
from refit_components.kind import kind_named
from refit_components.stored_model import StoredModel, failing_closed
from refit_components.validation.reference import Reference
from refit_models.core.errors import InputError

FEWEST_ROWS = 30
"""A smaller sample is not judged."""
_PARTNERS = 8  # for each row
_MOST_ROWS = 3000
_STRETCHES = 15  # of a span, for the standard error


@dataclass(frozen=True)
class Matching:
    """How well a model thinks that labels suit some rows. A kind's `matching` gives it. Each array is `[rows]`."""

    labels: np.ndarray
    """Equal for rows with the same label."""
    scores: Callable[[np.ndarray], np.ndarray]
    """Given `others`: how well the label of row `others[i]` suits the inputs of row i. NaN where it cannot say."""
    misses: np.ndarray | None = None
    """A regressor's absolute errors."""
    shares: Mapping[str, float] = field(default_factory=dict)
    """Of a classifier's classes, among the labels."""
    known: Mapping[str, float] = field(default_factory=dict)
    """For a column without which the model is lost, the share of the values that it knows."""
    fault: str | None = None
    """What is plainly wrong with the rows."""

    @staticmethod
    def of_quantities(values: np.ndarray, predictions: np.ndarray) -> Matching:
        """The score is minus the squared error."""
        values = values.astype(np.float64)
        scale = values.std() or 1
        return Matching(
            values, lambda others: -(((predictions - values[others]) / scale) ** 2), np.abs(predictions - values)
        )


def match(model: StoredModel, rows: pa.Table) -> Matching:
    """Asks a model's kind about `rows`, which are in a random order. Raises InputError if they lack what it needs."""
    kind = kind_named(model.config.kind)
    found: Matching = pkgutil.resolve_name(kind.matching)(
        model, rows.slice(0, min(_MOST_ROWS, kind.reference_rows // 2))
    )
    return found


def known_share(values: pa.ChunkedArray, vocabulary: pa.Array) -> float:
    """The share of the values that are in the vocabulary."""
    values = values.drop_null()
    return pc.is_in(values, value_set=vocabulary).to_numpy().mean().item() if len(values) else 1.0


def agreement(matching: Matching, groups: np.ndarray | None = None) -> Agreement:
    """Measures the agreement, on the pairs of each row with the next few.

    The standard error is that of a ratio of U-statistics, from each row's part in the pairs. The rows of one of the
    `groups` count as one observation.
    """
    count = len(matching.labels)
    own, rows = matching.scores(np.arange(count)), np.arange(count)
    signs, pairs, varied = np.zeros(count), np.zeros(count), []
    for shift in range(1, min(_PARTNERS, count - 1) + 1):
        later, earlier = np.roll(rows, -shift), np.roll(rows, shift)
        # For the pair (i, j): score(i, label i) + score(j, label j) − score(i, label j) − score(j, label i).
        preference = own + own[later] - matching.scores(later) - matching.scores(earlier)[later]
        differ = matching.labels != matching.labels[later]
        counted = differ & np.isfinite(preference)
        sign = np.where(counted, np.sign(np.round(preference, 9)), 0)
        signs += sign + sign[earlier]
        pairs += counted.astype(float) + counted[earlier]
        varied.append(differ.mean())
    value = signs.sum() / pairs.sum() if pairs.any() else None
    misses = matching.misses
    return Agreement(
        rows=count,
        value=value,
        standard_error=0 if value is None else 2 * spread(signs - value * pairs, groups) / pairs.sum(),
        varied=np.mean(varied or [0]),
        miss=None if misses is None else misses.mean(),
        miss_standard_error=0 if misses is None else misses.std() / np.sqrt(count),
        squared_miss=None if misses is None else (misses**2).mean(),
        squared_miss_standard_error=0 if misses is None else (misses**2).std() / np.sqrt(count),
        shares=dict(matching.shares),
        known=dict(matching.known),
    )


class SpanJudge:
    """Gives spans their verdicts, by how well the champion agrees with them."""

    def __init__(self, champion: StoredModel, reference: Reference) -> None:
        self._champion, self._reference = champion, reference

    def judged(self, span: SpanVerdict, rows: pa.Table | None, harm: Callable[[pa.Table], Harm | None]) -> SpanVerdict:
        """The verdict on a span, from a sample of it. `harm` is asked only about a sample that is a surprise.

        Rows that the champion cannot score leave the verdict as it is. The gate decides whether the job excuses that.
        """
        if rows is None or len(rows) < FEWEST_ROWS:
            return span
        with failing_closed():
            try:
                found, matching = self._measure(rows)
            except InputError:
                return span
            span = span.model_copy(update={"agreement": found})
            if fault := matching.fault or self._standard.why_broken(found, needed=list(matching.known)):
                return span.left_out("spoilt", fault)
            collapse, surprise = self._standard.why_collapsed(found), self._standard.why_unusual(found)
            # New categories explain a fall, and they are what tonight's model is meant to learn.
            if surprise and not collapse and len(rows) / 2 <= len(familiar := self._familiar(rows)) < len(rows):
                surprise = self._standard.why_unusual(self._measure(familiar)[0]) and surprise
        if reason := collapse or surprise:
            return span.surprising(reason, harm(rows), collapsed=bool(collapse))
        return span

    def _categories(self, rows: pa.Table) -> dict[str, pa.Array]:
        """The vocabularies of the categories that the rows hold as text."""
        known_values = self._champion.known_values
        return {
            column.name: known_values[column.name]
            for column in self._champion.plan.table.feature_columns
            if column.type == "category" and column.name in known_values and pa.types.is_string(rows[column.name].type)
        }

    def _familiar(self, rows: pa.Table) -> pa.Table:
        """The rows without a category that is new to the champion."""
        for name, vocabulary in self._categories(rows).items():
            rows = rows.filter(pc.or_(rows[name].is_null(), pc.is_in(rows[name], value_set=vocabulary)))
        return rows

    def _measure(self, rows: pa.Table) -> tuple[Agreement, Matching]:
        matching = match(self._champion, rows)
        known = {name: known_share(rows[name], vocabulary) for name, vocabulary in self._categories(rows).items()}
        groups = stretches(rows.slice(0, len(matching.labels)), self._champion.plan.table, _STRETCHES)
        return agreement(dataclasses.replace(matching, known=known | dict(matching.known)), groups), matching

    @functools.cached_property
    def _standard(self) -> Standard:
        screening, examples = self._reference.screening, self._reference.examples
        if screening and screening.standards:
            return Standard(screening.standards, from_spans=True)
        if examples is None or examples.spec is None:
            return Standard((), from_spans=False)
        rows = sample_rows(examples.tables("eval", examples.spec.columns), examples.spec.rows["eval"])
        return Standard([self._measure(rows)[0]], from_spans=False)
