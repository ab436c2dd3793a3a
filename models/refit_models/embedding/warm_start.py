"""Carries a trained model's values into today's, row by raw id."""

import dataclasses

import numpy as np

from refit_models.embedding.architecture import CROSSES, WIDE, Architecture, number_names
from refit_models.embedding.keys import rows_of
from refit_models.embedding.model import EmbeddingModel


def incompatibility(today: Architecture, parent: Architecture) -> str | None:
    """Why the parent's weights would mean something else today, if they would."""
    for what, now, then in zip(_ASPECTS, _aspects(today), _aspects(parent), strict=True):
        if now != then:
            return f"the {what} changed"
    return None


_ASPECTS = ("classes", "numeric columns", "categorical columns", "tables", "`crosses`", "`hidden` layers")


def _aspects(architecture: Architecture) -> tuple[object, ...]:
    crossed = architecture.spec.tables.get(CROSSES)
    return (
        architecture.classes,
        number_names(architecture.layout),
        {feature.name: feature.name in architecture.weight_scales for feature in architecture.embedded},
        [(feature.table.name, feature.table.dimension, feature.table.combiner) for feature in architecture.embedded],
        (architecture.crosses, crossed and crossed.vocabulary_size),
        architecture.hidden,
    )


def inherit(model: EmbeddingModel, parent: EmbeddingModel) -> EmbeddingModel:
    """Fills `model`'s tables from a compatible parent; new ids keep their first values.

    The parent's scaling of numbers, weights and target comes along, since its dense weights were fitted to it.
    """
    today, before = model.architecture, parent.architecture
    for feature in today.embedded:
        keys, old_keys = model.table_keys[feature.table.name], parent.table_keys[feature.table.name]
        places = rows_of(keys, old_keys)
        rows = np.append(np.flatnonzero(places < len(old_keys)), len(keys))
        old_rows = np.append(places[rows[:-1]], len(old_keys))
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
