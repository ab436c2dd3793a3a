"""How well labels suit the predictions of a classifier or a regressor."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from refit_components.data.values.cells import as_text
from refit_components.kinds.tabular.labels import class_indices
from refit_components.kinds.tabular.predict import predict
from refit_components.screening.agreement import Matching
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError


def matching(model: StoredModel, rows: pa.Table) -> Matching:
    """The score is the log of the label's probability, or minus the squared error."""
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
