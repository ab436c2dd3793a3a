"""The champion as a judge of tonight's rows."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from refit_components.data.spans import Agreement
from refit_components.data.splits.sampling import sample_rows
from refit_components.screening.agreement import agreement, known_share, match
from refit_components.screening.reference import Reference
from refit_components.screening.standard import Standard
from refit_components.stored_model import StoredModel, failing_closed
from refit_models.core.errors import InputError

FEWEST_ROWS = 30


@dataclass(frozen=True)
class Opinion:
    agreement: Agreement | None = None
    fault: str | None = None
    doubt: str | None = None


class Champion:
    def __init__(self, model: StoredModel, reference: Reference) -> None:
        self._model, self._reference = model, reference

    @property
    def has_classes(self) -> bool:
        return bool(self._model.plan.classes)

    def opinion(self, rows: pa.Table | None) -> Opinion:
        """It has none of rows that it cannot score. The gate decides later whether the job excuses that."""
        if rows is None or len(rows) < FEWEST_ROWS:
            return Opinion()
        with failing_closed():
            try:
                found, fault, needed = self._measure(rows)
            except InputError:
                return Opinion()
            doubt = self._standard.doubt(found)
            # New categories explain a fall, and they are what tonight's model is meant to learn.
            if doubt and len(rows) / 2 <= len(familiar := self._familiar(rows)) < len(rows):
                doubt = self._standard.doubt(self._measure(familiar)[0]) and doubt
            return Opinion(found, fault or self._standard.fault(found, needed), doubt)

    def _categories(self, rows: pa.Table) -> dict[str, pa.Array]:
        """The vocabularies of the categories that the rows hold as text."""
        return {
            column.name: self._model.known_values[column.name]
            for column in self._model.plan.table.feature_columns
            if column.type == "category"
            and column.name in self._model.known_values
            and pa.types.is_string(rows[column.name].type)
        }

    def _familiar(self, rows: pa.Table) -> pa.Table:
        """Those without a category that is new to the champion."""
        for name, vocabulary in self._categories(rows).items():
            rows = rows.filter(pc.or_(rows[name].is_null(), pc.is_in(rows[name], value_set=vocabulary)))
        return rows

    def _measure(self, rows: pa.Table) -> tuple[Agreement, str | None, list[str]]:
        matching = match(self._model, rows)
        known = {name: known_share(rows[name], vocabulary) for name, vocabulary in self._categories(rows).items()}
        found = agreement(dataclasses.replace(matching, known=known | dict(matching.known)))
        return found, matching.fault, list(matching.known)

    @functools.cached_property
    def _standard(self) -> Standard:
        screening, examples = self._reference.screening, self._reference.examples
        if screening and screening.standards:
            return Standard(screening.standards, from_spans=True)
        if examples is None or examples.spec is None:
            return Standard((), from_spans=False)
        rows = sample_rows(examples.tables("eval", examples.spec.columns), examples.spec.rows["eval"])
        return Standard([self._measure(rows)[0]], from_spans=False)
