"""The export of trees as an ONNX model, with the inputs and outputs of `from_columns`. It needs the extra `onnx`.

The graph reads each raw column as the SavedModel does, and stacks the results into a matrix for ONNX's
TreeEnsembleRegressor. That operator only compares a number with one value. So a category becomes its place among the
ids that the trees tell apart, a split by a set becomes a chain of tests for equality, and each id of a list a column.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
from onnx import TensorProto, helper, numpy_helper

from refit_components.data.config import DAY
from refit_components.data.spec import Column
from refit_components.data.values.spellings import truth_spellings
from refit_components.features.feature_types import slot_names
from refit_components.features.inputs import input_names, input_specs
from refit_components.features.ops import number_replacements
from refit_components.kinds.gbdt import onnx_columns
from refit_components.kinds.gbdt.config import ENSEMBLE_FOLDER, GbdtConfig
from refit_components.kinds.gbdt.onnx_graph import ML, GraphBuilder
from refit_components.kinds.tabular.labels import label_centre, positive_index
from refit_components.kinds.tabular.threshold import threshold_of
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_models.gbdt import Ensemble
from refit_models.gbdt.data.encoder import category_codes
from refit_models.gbdt.data.features import CATEGORY, MISSING

_TRIAL_ROWS, _TOLERANCE = 2000, 1e-5
_OUTPUTS = ("prediction", "probabilities", "logistic")
_INVERSE_LINKS = {"identity": "Identity", "log": "Exp", "logit": "Sigmoid"}
_TYPES = {tf.string: TensorProto.STRING, tf.float32: TensorProto.FLOAT, tf.float64: TensorProto.DOUBLE}
_PRESENT = 1  # the code of a row that holds the feature's id


def export(model: StoredModel, path: Path) -> str:
    """Writes the model to `path`, checks its answers against the SavedModel's, and returns a sentence that says so."""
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
    """The whole ONNX model. It raises InputError for whatever ONNX cannot express."""
    if not len(ensemble.forest):
        raise InputError("ONNX cannot express a model without trees.")
    graph, plan = GraphBuilder(), model.plan
    if plan.derived is not None:
        raise InputError("ONNX cannot express a tf.Transform graph. Train without it, or use --format mlflow.")
    if model.settings.get("leaf_indices"):
        raise InputError("ONNX cannot express the output 'leaves'. Train without model.leaf_indices.")
    if clash := set(input_names(plan.features).values()).intersection(_OUTPUTS):
        raise InputError(f"ONNX cannot express the column {min(clash)!r}, which has the name of an output.")
    matrix, columns = _feature_matrix(graph, model, ensemble)
    scores = graph.op("TreeEnsembleRegressor", matrix, domain=ML, **tree_attributes(ensemble, columns))
    inputs = [
        helper.make_tensor_value_info(name, _TYPES[spec.dtype], ["rows", *spec.shape[1:]])
        for name, spec in input_specs(plan.features).items()
    ]
    converted = graph.model(inputs, _outputs(graph, scores, ensemble, model))
    helper.set_model_props(converted, {"classes": json.dumps(plan.classes)})
    return converted


def _feature_matrix(graph: GraphBuilder, model: StoredModel, ensemble: Ensemble) -> tuple[str, dict[int, MatrixColumn]]:
    """Adds the ops that make the matrix of the used features. Returns it, and by feature where each one lies."""
    features, names, used = ensemble.features, input_names(model.plan.features), set(ensemble.used_slots)
    wanted = [column for column in model.plan.features if used.intersection(slot_names(column))]
    if texts := [repr(column.name) for column in wanted if column.type == "text"]:
        raise InputError(
            f"ONNX cannot cut running text into terms: {', '.join(texts)}. "
            "Train without it, through model.exclude, or use --format mlflow."
        )
    blocks: list[str] = []  # each is [rows, some columns]
    columns: dict[int, MatrixColumn] = {}
    width = 0
    for column in wanted:
        raw = names[column.name]
        numbers = _numbers(graph, raw, column, model.plan.limits)
        for name in filter(used.__contains__, slot_names(column)):
            own = np.flatnonzero(features.slots == ensemble.layout.names.index(name)).tolist()
            if column.type in ("list", "weighted"):
                vocabulary = model.vocabularies[name].to_pylist()
                blocks.append(onnx_columns.list_entries(graph, raw, column, vocabulary, features.ids[own]))
                columns |= {feature: MatrixColumn(position) for position, feature in enumerate(own, width)}
                width += len(own)
                continue
            if column.type == "category":
                told_apart = [features.points_of(f) if features.ids[f] == CATEGORY else [features.ids[f]] for f in own]
                known = model.vocabularies[name].to_pylist(), np.unique(np.hstack(told_apart)).astype(int)
                values, ids = onnx_columns.category_places(graph, raw, column, *known)
                values = onnx_columns.checked_truths(graph, values, raw, column) if column.is_boolean else values
            else:
                values, ids = numbers[name], None
            blocks.append(graph.op("Unsqueeze", values, np.array([1])))
            columns |= dict.fromkeys(own, MatrixColumn(width, ids))
            width += 1
    # Doubles, so that the leaves are summed in them, as in the SavedModel.
    return graph.op("Cast", graph.op("Concat", *blocks, axis=1), to=TensorProto.DOUBLE), columns


def _numbers(graph: GraphBuilder, raw: str, column: Column, limits: Mapping[str, float]) -> dict[str, str]:
    """The values of a column's slots by name, if those hold numbers."""
    names = slot_names(column)
    if column.type == "timestamp":
        parts = onnx_columns.time_parts(graph, raw, column, [limits.get(name, np.inf) for name in names])
    elif column.type == "vector":
        cleaned = onnx_columns.cleaned_numbers(graph, raw, column)
        parts = [graph.op("Gather", cleaned, np.int64(part), axis=1) for part in range(len(names))]
    else:
        parts = [onnx_columns.cleaned_numbers(graph, raw, column)] if column.type == "number" else []
    return dict(zip(names, parts, strict=False))


def _outputs(graph: GraphBuilder, scores: str, ensemble: Ensemble, model: StoredModel) -> list[onnx.ValueInfoProto]:
    """Adds the ops from the raw scores to the outputs, and describes those."""
    classes, config = model.plan.classes, cast(GbdtConfig, model.config)

    def described(name: str, kind: int = TensorProto.FLOAT, size: int = 1) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, kind, ["rows", size])

    if not classes:
        answers, kind, number = graph.op(_INVERSE_LINKS[ensemble.link], scores), TensorProto.FLOAT, np.float32
        if centre := label_centre(config, model.plan):
            kind, number = TensorProto.DOUBLE, np.float64  # type: ignore[assignment]
            answers = graph.op("Add", graph.op("Cast", answers, to=kind), number(centre))
        for bound, nearer in zip(model.plan.label_range or (), ("Max", "Min"), strict=False):
            answers = answers if bound is None else graph.op(nearer, answers, number(bound))
        return [described(graph.op("Identity", answers, output="prediction"), kind)]
    if len(ensemble.bias) == 1:
        # The softmax of (0, s) is (1 − sigmoid(s), sigmoid(s)).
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
    """Rows that try the export: both sides of every threshold, unseen categories, odd spellings, markers and gaps."""
    random, features, rows = np.random.default_rng(0), ensemble.features, {}
    names = input_names(model.plan.features)

    def drawn(usual: Any, odd: Any) -> np.ndarray:
        odd_ones = random.random(_TRIAL_ROWS) < (0.15 if len(usual) else 1)
        return np.where(odd_ones, random.choice(odd, _TRIAL_ROWS), random.choice([*usual, *odd[:1]], _TRIAL_ROWS))

    for column, spec in zip(model.plan.features, input_specs(model.plan.features).values(), strict=True):
        if column.type == "timestamp":
            # From years before the end of training until after it.
            last = (model.plan.last_day or 19_000) * DAY
            seconds = last + random.integers(-1000 * DAY, 100 * DAY, _TRIAL_ROWS)
            times = np.datetime_as_string(seconds.astype("M8[s]")).tolist()
            zones = ["Z", "+05:30", "-08:00"] * bool(column.zone)
            forms = [times[0][:10], f" {times[1][:16].replace('T', ' ')}", *(times[2] + end for end in [".5", *zones])]
            rows[names[column.name]] = drawn(times, ["", *column.missing, *forms]).astype(object)
            continue
        if spec.dtype == tf.string:
            known = model.vocabularies[column.name][:1000].to_pylist() if column.type != "text" else []
            spelt = [f" {text.swapcase()}\xa0" for text in known[:5]]
            spelt += [*truth_spellings(column), *(f"{text}.0" for text in known[:5] if text.isdigit())]
            # The SavedModel refuses a third value for a boolean.
            odd = ["", *column.missing, *([] if column.is_boolean else ["never seen", *column.replace]), *spelt]
            if column.type == "weighted":
                known = [f"{text}:{weight:.3f}" for text in known for weight in random.exponential(size=3)]
                odd = ["", *column.missing, *(f"{text.rstrip()}:2" for text in ["never seen", *spelt])]
            items = np.stack([drawn(known, odd) for _ in range(column.width or 3)], 1).astype(object)
            cells = items if spec.shape.rank == 2 else items[:, 0]
            rows[names[column.name]] = (
                np.array(list(map(column.separator.join, items)), object) if column.separator else cells
            )
            continue
        parts = []
        for name in slot_names(column):
            own = np.flatnonzero(features.slots == ensemble.layout.names.index(name))
            points = features.take(own).points.astype(np.float32)
            usual = np.append(points, points + np.abs(points) / 1000).astype(np.float64) + (column.centre or 0)
            parts.append(drawn(usual, [np.nan, 0, *number_replacements(column)]))
        rows[names[column.name]] = np.stack(parts, 1).astype(spec.dtype.as_numpy_dtype).reshape(-1, *spec.shape[1:])
    return rows


class MatrixColumn(NamedTuple):
    """Where a feature is in the matrix that the trees read."""

    position: int
    ids: np.ndarray | None = None
    """For a category, the id that each value 0, 1, … of the column stands for; negative for a gap."""


class _Node(NamedTuple):
    """A node of ONNX's trees. Its fields are named after the operator's attributes."""

    treeids: int
    nodeids: int
    modes: str = "LEAF"
    featureids: int = 0
    value: float = 0
    truenodeids: int = 0
    falsenodeids: int = 0
    missing_value_tracks_true: int = 0


def tree_attributes(ensemble: Ensemble, columns: Mapping[int, MatrixColumn]) -> dict[str, Any]:
    """The forest as the attributes of TreeEnsembleRegressor. `columns` are by feature."""
    forest, features = ensemble.forest, ensemble.features
    goes_right = np.unpackbits(forest.goes_right, axis=1, bitorder="little").astype(bool)  # [nodes, codes]
    is_split, sizes = forest.is_split, features.sizes
    nodes: list[_Node] = []
    targets: list[tuple[int, int, int, float]] = []

    def tests(node: int) -> tuple[list[tuple[str, float]], bool, bool]:
        """Conditions, whether a row that meets any of them goes right, and whether a gap counts as meeting them."""
        feature, right = forest.features[node], goes_right[node]
        if (ids := columns[feature].ids) is None:
            bounds = [-np.inf, *features.points_of(feature), np.inf]
            on_the_left = int(np.sum(~right[1 : sizes[feature] + 1]))
            return [("BRANCH_LEQ" if on_the_left else "BRANCH_LT", bounds[on_the_left])], False, not right[MISSING]
        if features.ids[feature] == CATEGORY:
            codes = np.where(ids < 0, MISSING, category_codes(features.points_of(feature)).take(ids + 1, mode="clip"))
        else:
            codes = np.where(ids == features.ids[feature], _PRESENT, MISSING)
        fewer_go_right = 2 * right[codes].sum() <= len(codes)
        places = np.flatnonzero(right[codes] == fewer_go_right).tolist() or [-1]
        return [("BRANCH_EQ", place) for place in places], bool(fewer_go_right), False

    for tree, root in enumerate(forest.roots.tolist()):
        first = len(nodes)
        # Each entry is a node of ours, and the nodes of ONNX's that lead to it by their true branch.
        pending: list[tuple[int, range]] = [(root, range(0))]
        while pending:
            node, parents = pending.pop()
            number = len(nodes) - first
            for parent in parents:
                nodes[parent] = nodes[parent]._replace(truenodeids=number)
            if not is_split[node]:
                nodes.append(_Node(tree, number))
                outputs = enumerate(forest.values[node].tolist(), int(forest.outputs[tree]))
                targets += [(tree, number, output, value) for output, value in outputs]
                continue
            conditions, true_is_right, gap_is_true = tests(node)
            column = columns[forest.features[node]].position
            pending.append((forest.children[node] + true_is_right, range(len(nodes), len(nodes) + len(conditions))))
            pending.append((forest.children[node] + (not true_is_right), range(0)))  # it comes next
            for at, (mode, value) in enumerate(conditions, number):
                nodes.append(_Node(tree, at, mode, column, value, 0, at + 1, int(gap_is_true)))

    def doubles(values: Any) -> Any:
        return numpy_helper.from_array(np.array(values, np.float64))

    fields = dict(zip(_Node._fields, zip(*nodes, strict=True), strict=True))
    trees, leaves, outputs_, weights = zip(*targets, strict=True)
    return {
        "nodes_values_as_tensor": doubles(fields.pop("value")),
        **{f"nodes_{name}": values for name, values in fields.items()},
        "target_treeids": trees,
        "target_nodeids": leaves,
        "target_ids": outputs_,
        "target_weights_as_tensor": doubles(weights),
        "base_values_as_tensor": doubles(ensemble.bias),
        "n_targets": len(ensemble.bias),
    }
