"""Writes the model, and holds it against the SavedModel."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
from onnx import TensorProto, helper

from refit_components.features.cleaning import number_replacements
from refit_components.features.inputs import input_names, input_specs
from refit_components.features.plan import slot_names
from refit_components.kinds.gbdt.config import ENSEMBLE_FOLDER, GbdtConfig
from refit_components.kinds.gbdt.onnx.columns import as_matrix, category_places, cleaned_numbers
from refit_components.kinds.gbdt.onnx.graph import ML, GraphBuilder
from refit_components.kinds.gbdt.onnx.trees import SlotColumn, tree_attributes
from refit_components.kinds.tabular.labels import positive_index
from refit_components.kinds.tabular.threshold import threshold_of
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_models.gbdt import Ensemble
from refit_models.gbdt.data.features import CATEGORY

_TRIAL_ROWS, _TOLERANCE = 2000, 1e-5
_OUTPUTS = ("prediction", "probabilities", "logistic")
_INVERSE_LINKS = {"identity": "Identity", "log": "Exp", "logit": "Sigmoid"}


def export(model: StoredModel, path: Path) -> str:
    ensemble = Ensemble.load(model.assets / ENSEMBLE_FOLDER)
    onnx.save(_converted(model, ensemble), path)
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    rows = _trial_rows(model, ensemble)
    expected = model.module.signatures["from_columns"](**{name: tf.constant(cells) for name, cells in rows.items()})
    for output, found in zip(session.get_outputs(), session.run(None, rows), strict=True):
        wanted = expected[output.name].numpy()
        # Classes are left out: they follow from the probabilities, where a tie may fall either way.
        if wanted.dtype != object and not np.allclose(found, wanted, _TOLERANCE, _TOLERANCE):
            difference = np.abs(found - wanted).max()
            raise InputError(f"ONNX cannot express this model: its {output.name!r} is off by up to {difference:.3g}.")
    return f"ONNX Runtime gave the SavedModel's answers for {_TRIAL_ROWS:,} trial rows."


def _converted(model: StoredModel, ensemble: Ensemble) -> onnx.ModelProto:
    if not len(ensemble.forest):
        raise InputError("ONNX cannot express a model without trees.")
    graph, plan = GraphBuilder(), model.plan
    if plan.derived is not None:
        raise InputError("ONNX cannot express a tf.Transform graph. Train without it, or use --format mlflow.")
    if model.settings.get("leaf_indices"):
        raise InputError("ONNX cannot express the output 'leaves'. Train without model.leaf_indices.")
    if clash := set(input_names(plan.features).values()).intersection(_OUTPUTS):
        raise InputError(f"ONNX cannot express the column {min(clash)!r}, which has the name of an output.")
    matrix, columns = _slot_matrix(graph, model, ensemble)
    scores = graph.op("TreeEnsembleRegressor", matrix, domain=ML, **tree_attributes(ensemble, columns))
    inputs = [
        helper.make_tensor_value_info(
            name, TensorProto.STRING if spec.dtype == tf.string else TensorProto.FLOAT, ["rows", *spec.shape[1:]]
        )
        for name, spec in input_specs(plan.features).items()
    ]
    converted = graph.model(inputs, _outputs(graph, scores, ensemble, model))
    helper.set_model_props(converted, {"classes": json.dumps(plan.classes)})
    return converted


def _slot_matrix(graph: GraphBuilder, model: StoredModel, ensemble: Ensemble) -> tuple[str, dict[int, SlotColumn]]:
    features, names, used = ensemble.features, input_names(model.plan.features), set(ensemble.used_slots)
    wanted = [column for column in model.plan.features if used.intersection(slot_names(column))]
    if beyond := [f"{c.name!r} ({c.type})" for c in wanted if c.type not in ("number", "vector", "category")]:
        raise InputError(
            f"ONNX cannot express these columns: {', '.join(beyond)}. "
            "Train without them, through model.exclude, or use --format mlflow."
        )
    values: list[str] = []
    columns = {}
    for column in wanted:
        for part, name in enumerate(slot_names(column)):
            if name not in used:
                continue
            slot, raw, ids = ensemble.layout.names.index(name), names[column.name], None
            if column.type == "category":
                own = np.flatnonzero(features.slots == slot)
                told_apart = [features.points_of(f) if features.ids[f] == CATEGORY else [features.ids[f]] for f in own]
                vocabulary = model.vocabularies[name].to_pylist()
                value, ids = category_places(
                    graph, raw, column, vocabulary, np.unique(np.hstack(told_apart)).astype(int)
                )
            else:
                raw = graph.op("Gather", raw, np.int64(part), axis=1) if column.type == "vector" else raw
                value = cleaned_numbers(graph, raw, column)
            columns[slot] = SlotColumn(len(values), ids)
            values.append(value)
    return as_matrix(graph, values), columns


def _outputs(graph: GraphBuilder, scores: str, ensemble: Ensemble, model: StoredModel) -> list[onnx.ValueInfoProto]:
    classes, config = model.plan.classes, cast(GbdtConfig, model.config)

    def described(name: str, kind: int = TensorProto.FLOAT, size: int = 1) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, kind, ["rows", size])

    if not classes:
        return [described(graph.op(_INVERSE_LINKS[ensemble.link], scores, output="prediction"))]
    if len(ensemble.bias) == 1:
        scores = graph.op("Concat", graph.op("Sub", scores, scores), scores, axis=1)
    probabilities = graph.op("Softmax", scores, output="probabilities")
    outputs = [described(probabilities, size=len(classes))]
    if len(classes) == 2:
        positive = positive_index(config, classes)
        logistic = graph.op("Gather", probabilities, np.array([positive]), axis=1, output="logistic")
        flagged = graph.op("Greater", logistic, np.float32(threshold_of(model, config)))
        chosen = graph.op("Where", flagged, np.int64(positive), np.int64(1 - positive))
        outputs.append(described(logistic))
    else:
        chosen = graph.op("ArgMax", probabilities, axis=1)
    prediction = graph.op("Gather", np.array(classes, object), chosen, output="prediction")
    return [described(prediction, TensorProto.STRING), *outputs]


def _trial_rows(model: StoredModel, ensemble: Ensemble) -> dict[str, np.ndarray]:
    """Values on both sides of every threshold, known and unseen categories, odd spellings, markers and gaps."""
    random, features, rows = np.random.default_rng(0), ensemble.features, {}
    names = input_names(model.plan.features)

    def drawn(usual: Any, odd: Any) -> np.ndarray:
        odd_ones = random.random(_TRIAL_ROWS) < (0.15 if len(usual) else 1)
        return np.where(odd_ones, random.choice(odd, _TRIAL_ROWS), random.choice([*usual, *odd[:1]], _TRIAL_ROWS))

    for column, spec in zip(model.plan.features, input_specs(model.plan.features).values(), strict=True):
        if spec.dtype == tf.string:
            known = model.vocabularies[column.name][:1000].to_pylist() if column.type == "category" else []
            spelt = [f" {text.swapcase()}\xa0" for text in known[:5]]
            cells = drawn(known, ["", "never seen", *column.missing, *column.replace, *spelt]).astype(object)
            rows[names[column.name]] = cells.reshape(-1, *[1] * (spec.shape.rank - 1))
            continue
        parts = []
        for name in slot_names(column):
            own = np.flatnonzero(features.slots == ensemble.layout.names.index(name))
            points = features.take(own).points.astype(np.float32)
            parts.append(drawn([*points, *(points + np.abs(points) / 1000)], [np.nan, 0, *number_replacements(column)]))
        rows[names[column.name]] = np.stack(parts, 1).astype(np.float32).reshape(-1, *spec.shape[1:])
    return rows
