"""Calls a stored classifier or regressor on Arrow tables: for the Evaluator, for screening, and to answer."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Iterator
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_components.compat import call_flat
from refit_components.data.examples import typed
from refit_components.data.values.cells import as_text
from refit_components.features.inputs import from_arrow
from refit_components.features.plan import SlotPlan
from refit_components.kinds.tabular.config import TabularConfig
from refit_components.kinds.tabular.labels import class_indices, positive_index
from refit_components.kinds.tabular.threshold import threshold_of
from refit_components.predict.request import PredictRequest
from refit_components.stored_model import StoredModel
from refit_components.validation.agreement import Matching
from refit_models.core.errors import InputError

_ROWS_IN_A_CALL = 16_384
_resolved = functools.cache(pkgutil.resolve_name)  # every request asks


def predict(model: StoredModel, table: pa.Table, is_typed: bool = False) -> dict[str, np.ndarray]:
    """The outputs of `from_columns`, for a table that holds the features."""
    starts, call = range(0, len(table), _ROWS_IN_A_CALL), _resolved(cast(TabularConfig, model.config).outputs_fn)
    slices = [table] if len(starts) == 1 else [table.slice(start, _ROWS_IN_A_CALL) for start in starts]
    parts = [call(model, rows, is_typed) for rows in slices]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def outputs_of(model: StoredModel, rows: pa.Table, is_typed: bool) -> dict[str, np.ndarray]:
    """One call of a model that Refit exported."""
    features = model.plan.features
    inputs = from_arrow(rows if is_typed else typed(rows, features), features)
    return {name: one.numpy() for name, one in call_flat(model.module.signatures["from_columns"], inputs).items()}


def prediction_table(request: PredictRequest, table: pa.Table) -> pa.Table:
    """`prediction`, then `p_CLASS` for each class, then `std` if the model has one."""
    plan, config, outputs = request.model.plan, request.config, predict(request.model, table, is_typed=True)
    assert isinstance(config, TabularConfig)
    positive = positive_index(config, plan.classes)
    if len(plan.classes) == 2:  # `--set` may have moved the threshold that the graph holds
        flagged = outputs["probabilities"][:, positive, None] > np.float32(threshold_of(request.model, config))
        outputs["prediction"] = np.array(plan.classes, object)[np.where(flagged, positive, 1 - positive)]
    finite = np.isfinite(outputs["probabilities" if plan.classes else "prediction"]).all(1)
    gaps = None if finite.all() else ~finite  # such a row gets no answer, and JSON has no NaN
    prediction = pa.array(outputs["prediction"][:, 0], pa.string() if plan.classes else None, mask=gaps)
    columns = {"prediction": _in_own_type(prediction, plan) if plan.classes else prediction}
    columns |= {
        f"p_{name}": pa.array(outputs["probabilities"][:, at], mask=gaps) for at, name in enumerate(plan.classes)
    }
    return pa.table(columns | ({"std": outputs["std"][:, 0]} if "std" in outputs else {}))


def _in_own_type(classes: pa.Array, plan: SlotPlan) -> pa.Array:
    """The names of classes as the booleans or numbers that the label holds, or else as text."""
    label = plan.table[plan.table.label or ""]
    if label.is_boolean and label.truth:
        return pc.equal(classes, label.truth[1])
    if label.type == "number":
        return classes.cast(pa.int64() if all(name.lstrip("-").isdigit() for name in plan.classes) else pa.float64())
    return classes


def predict_tables(request: PredictRequest) -> Iterator[pa.Table]:
    """The kind's `predict`."""
    if request.explain:
        raise InputError(f"--explain: a model of the kind {request.config.kind} cannot explain its predictions.")
    for rows in request.rows():
        yield rows.answered(prediction_table(request, rows.values))


def matching(model: StoredModel, rows: pa.Table) -> Matching:
    """How well labels suit the predictions: by the log of the label's probability, or minus the squared error."""
    plan, label = model.plan, model.plan.table.label or ""
    if lacking := {*plan.table.features, label}.difference(rows.column_names):
        raise InputError(f"it needs the column {min(lacking)!r}")
    outputs = predict(model, rows)
    cells = rows[label].combine_chunks()
    if not plan.classes:
        return Matching.of_quantities(cells.to_numpy(False), outputs["prediction"][:, 0])

    classes = class_indices(cells, plan.classes)
    logs = np.log(np.maximum(outputs["probabilities"].astype(np.float64), 1e-30))
    logs = np.pad(logs, ((0, 0), (0, 1)), constant_values=np.nan)  # index -1: a class that the model does not know
    fault = None
    if (unknown := classes < 0).any():
        example = as_text(cells)[int(unknown.argmax())].as_py()
        fault = f"{label!r} holds {example!r}, which is none of the champion's classes"
    shares = dict(
        zip(plan.classes, np.bincount(classes[~unknown], minlength=len(plan.classes)) / len(rows), strict=True)
    )
    return Matching(classes, lambda others: logs[np.arange(len(rows)), classes[others]], shares=shares, fault=fault)
