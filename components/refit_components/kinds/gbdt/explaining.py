"""`refit predict` for trees, which can add each slot's contribution to a row's raw score."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from refit_components.answering import Question
from refit_components.kinds.gbdt import ENSEMBLE_FOLDER
from refit_components.kinds.tabular import predictor
from refit_components.kinds.tabular.labels import positive_index
from refit_components.slots.graph import SlotGraph
from refit_components.slots.inputs import from_arrow, input_names
from refit_components.slots.plan import SlotPlan
from refit_models.slots import SlotRows, SparseRows


def answer(question: Question) -> Iterator[pa.Table]:
    return _explained(question) if question.explain else predictor.answer(question)


def _explained(question: Question) -> Iterator[pa.Table]:
    """Explains a regressor's value, the log-odds of the positive class, or the likeliest class's logit."""
    from refit_models.gbdt import Ensemble, contributions  # plain predictions do without Numba

    model, plan = question.model, question.model.plan
    ensemble, graph = Ensemble.load(model.assets / ENSEMBLE_FOLDER), SlotGraph(plan, model.vocabularies)
    config: Any = plan.config
    flipped = len(plan.classes) == 2 and positive_index(config, plan.classes) == 0
    for rows in question.rows():
        parts = contributions(ensemble, raw_to_slots(rows.values, plan, graph))
        parts = parts[np.arange(len(parts)), parts.sum(2).argmax(1)]
        parts = 0 - parts if flipped else parts
        by_slot = dict(zip(ensemble.used_slots, parts.T, strict=False))
        columns = {"raw_score": parts.sum(1), "baseline": parts[:, -1]}
        columns |= {f"contribution_{name}": by_slot.get(name, np.zeros(len(parts))) for name in plan.layout.names}
        table = predictor.prediction_table(question, rows.values)
        yield rows.answered(pa.table([*table.columns, *columns.values()], [*table.column_names, *columns]))


def raw_to_slots(table: pa.Table, plan: SlotPlan, graph: SlotGraph) -> SlotRows:
    """Typed columns as the Python predictor takes them, through the transform that the SavedModel holds."""
    names, inputs, layout = input_names(plan.features), from_arrow(table, plan.features), plan.layout
    slots = graph({column.name: inputs[names[column.name]] for column in plan.features}, len(table))

    def sparse(ids: Any, values: Any = None) -> SparseRows:
        offsets = np.searchsorted(ids.indices.numpy()[:, 0], np.arange(len(table) + 1))
        return SparseRows(
            offsets, ids.values.numpy().astype(np.int32), None if values is None else values.values.numpy()
        )

    dense = np.array([slots.dense[name].numpy() for name in layout.dense], np.float32).reshape(-1, len(table)).T
    floats = tuple(sparse(*slots.sparse_floats[slot.name]) for slot in layout.sparse_floats)
    return SlotRows(layout, dense, floats, tuple(sparse(slots.sparse_ints[slot.name]) for slot in layout.sparse_ints))
