"""Carries a trained model's values into today's, row by raw id."""

import dataclasses

import numpy as np

from refit_models.embedding.network.architecture import CROSSES, WIDE, Architecture
from refit_models.embedding.network.model import EmbeddingModel
from refit_models.embedding.tables.keys import rows_of


def cold_reason(today: Architecture, parent: Architecture) -> str | None:
    """Why the parent's weights would mean something else today, if they would."""
    before = _aspects(parent)
    for what, now in _aspects(today).items():
        if now != before[what]:
            return f"the {what} changed"
    return None


def _aspects(architecture: Architecture) -> dict[str, object]:
    """What must stay the same, by its name in the warning."""
    features = architecture.embedded
    cross_table = architecture.spec.tables.get(CROSSES)
    return {
        "classes": architecture.classes,
        "loss": architecture.objective,
        "numeric columns": architecture.layout.numbers,
        "categorical columns": {feature.name: feature.name in architecture.weight_scales for feature in features},
        "tables": [(feature.table.name, feature.table.dimension, feature.table.combiner) for feature in features],
        "`crosses`": (architecture.crosses, cross_table.vocabulary_size if cross_table else None),
        "`hidden` layers": architecture.hidden,
    }


def inherit(model: EmbeddingModel, parent: EmbeddingModel) -> EmbeddingModel:
    """Fills `model`'s tables from a compatible parent; new ids keep their first values.

    The parent's scaling of numbers, weights and target comes along, since its dense weights were fitted to it.
    """
    today, before = model.architecture, parent.architecture
    for feature in today.embedded:
        keys, old_keys = model.table_keys[feature.table.name], parent.table_keys[feature.table.name]
        row_in_parent = rows_of(keys, old_keys)
        known = np.flatnonzero(row_in_parent < len(old_keys))
        # The last row of each table, for unseen ids, is inherited too.
        rows = np.append(known, len(keys))
        old_rows = np.append(row_in_parent[known], len(old_keys))
        table, wide = feature.table.table_name, today.spec.tables[WIDE].table_name
        model.tables[table][rows] = parent.tables[table][old_rows]
        old_wide = parent.tables[wide][before.wide_rows[feature.name]]
        model.tables[wide][today.wide_rows[feature.name]][rows] = old_wide[old_rows]
    if today.crosses:
        crosses = today.spec.tables[CROSSES].table_name
        model.tables[crosses][:] = parent.tables[crosses]
    if limit := today.spec.clipping_limit:
        for values in model.tables.values():
            values.clip(-limit, limit, out=values)
    scaling = {name: getattr(before, name) for name in ("target_mean", "target_scale", "weight_scales")}
    return dataclasses.replace(
        model, architecture=today.model_copy(update=scaling), numbers=parent.numbers, weights=parent.weights
    )
