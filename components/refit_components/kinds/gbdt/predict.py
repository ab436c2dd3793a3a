"""`refit predict` for trees, which can add each slot's contribution to a row's raw score, and its leaves."""

import functools
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import pyarrow as pa

from refit_components.features.graph import SlotGraph
from refit_components.features.inputs import by_column
from refit_components.features.plan import SlotPlan
from refit_components.kinds.gbdt.config import ENSEMBLE_FOLDER, GbdtConfig
from refit_components.kinds.tabular import predict as tabular
from refit_components.kinds.tabular.labels import label_centre, positive_index
from refit_components.predict.request import PredictRequest
from refit_components.stored_model import StoredModel
from refit_models.slots import SlotRows, SparseRows


def predict_tables(request: PredictRequest) -> Iterator[pa.Table]:
    """The SavedModel's answers, with any explanations and leaves from the stored `Ensemble` beside them."""
    config = cast(GbdtConfig, request.config)
    if not (request.explain or config.leaf_indices):
        yield from tabular.predict_tables(request)
        return
    ensemble, graph = _trees(request.model)
    for rows in request.rows():
        slots = raw_to_slots(rows.values, request.model.plan, graph)
        columns = _explanation(ensemble, slots, request.model.plan, config) if request.explain else {}
        if config.leaf_indices:
            columns |= {f"leaf_{tree}": nodes for tree, nodes in enumerate(ensemble.leaf_indices(slots).T)}
        table = tabular.prediction_table(request, rows.values)
        yield rows.answered(pa.table([*table.columns, *columns.values()], [*table.column_names, *columns]))


def _explanation(ensemble: Any, slots: SlotRows, plan: SlotPlan, config: GbdtConfig) -> dict[str, np.ndarray]:
    """Explains a regressor's raw score, the log-odds of the positive class, or the likeliest class's logit."""
    from refit_models.gbdt import contributions  # plain predictions do without Numba

    by_output = contributions(ensemble, slots, method=config.explanation or "saabas")  # [rows, outputs, slots + 1]
    likeliest = by_output.sum(2).argmax(1)
    parts = by_output[np.arange(len(by_output)), likeliest]  # [rows, slots + 1], the bias last
    if len(plan.classes) == 2 and positive_index(config, plan.classes) == 0:
        parts = 0 - parts  # unlike -parts, it gives no negative zero
    by_slot = dict(zip(ensemble.used_slots, parts.T, strict=False))
    columns = {"raw_score": parts.sum(1), "baseline": parts[:, -1]}
    if centre := label_centre(config, plan):
        columns = {name: values.astype(np.float64) + centre for name, values in columns.items()}
    return columns | {f"contribution_{name}": by_slot.get(name, np.zeros(len(parts))) for name in plan.layout.names}


@functools.lru_cache(maxsize=2)  # a service explains many rows, one at a time
def _trees(model: StoredModel) -> tuple[Any, SlotGraph]:
    """A stored model's ensemble, and the graph that makes its slots."""
    from refit_models.gbdt import Ensemble

    return Ensemble.load(model.assets / ENSEMBLE_FOLDER), SlotGraph(model.plan, model.vocabularies, model.assets)


def raw_to_slots(table: pa.Table, plan: SlotPlan, graph: SlotGraph) -> SlotRows:
    """Typed columns as the Python predictor takes them, through the transform that the SavedModel holds."""
    slots, layout = graph(by_column(table, plan.features), len(table)), plan.layout

    def sparse(ids: Any, values: Any = None) -> SparseRows:
        offsets = np.searchsorted(ids.indices.numpy()[:, 0], np.arange(len(table) + 1))
        return SparseRows(
            offsets, ids.values.numpy().astype(np.int32), None if values is None else values.values.numpy()
        )

    dense = np.array([slots.dense[name].numpy() for name in layout.dense], np.float32).reshape(-1, len(table)).T
    floats = tuple(sparse(*slots.sparse_floats[slot.name]) for slot in layout.sparse_floats)
    return SlotRows(layout, dense, floats, tuple(sparse(slots.sparse_ints[slot.name]) for slot in layout.sparse_ints))
