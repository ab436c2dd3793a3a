"""The export of trees as an ONNX model, with the inputs and outputs of `from_columns`. It needs the extra `onnx`.

The graph cleans each raw column as the SavedModel does, and stacks the results into a matrix for ONNX's
TreeEnsembleRegressor. That operator only compares a number with one value, so a category becomes its place among the
ids that the trees tell apart, and a split by a set becomes a chain of tests for equality.
"""

from __future__ import annotations

import json
import re
import string
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
from onnx import TensorProto, helper, numpy_helper

from refit_components.data.spec import Column
from refit_components.data.values.cells import WHITESPACE
from refit_components.data.values.spellings import WHOLE, truth_spellings
from refit_components.features.feature_types import slot_names
from refit_components.features.inputs import input_names, input_specs
from refit_components.features.ops import MISSING as MISSING_ID
from refit_components.features.ops import IdEntries, number_replacements
from refit_components.kinds.gbdt.config import ENSEMBLE_FOLDER, GbdtConfig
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
_ML = "ai.onnx.ml"
_OPSETS = {"": 20, _ML: 3}  # 20 brought RegexFullMatch
_IR_VERSION = 9
_MOST_CHARACTERS = 100_000  # in the values that trees tell apart; RE2 refuses a larger pattern
_OTHER = 0  # the place of every id that the trees do not tell apart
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
    matrix, columns = _slot_matrix(graph, model, ensemble)
    scores = graph.op("TreeEnsembleRegressor", matrix, domain=_ML, **tree_attributes(ensemble, columns))
    inputs = [
        helper.make_tensor_value_info(name, _TYPES[spec.dtype], ["rows", *spec.shape[1:]])
        for name, spec in input_specs(plan.features).items()
    ]
    converted = graph.model(inputs, _outputs(graph, scores, ensemble, model))
    helper.set_model_props(converted, {"classes": json.dumps(plan.classes)})
    return converted


def _slot_matrix(graph: GraphBuilder, model: StoredModel, ensemble: Ensemble) -> tuple[str, dict[int, SlotColumn]]:
    """Adds the ops that make the matrix of the used slots. Returns it, and by slot where each one lies."""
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
        if spec.dtype == tf.string:
            known = model.vocabularies[column.name][:1000].to_pylist() if column.type == "category" else []
            spelt = [f" {text.swapcase()}\xa0" for text in known[:5]]
            spelt += [*truth_spellings(column), *(f"{text}.0" for text in known[:5] if text.isdigit())]
            # The SavedModel refuses a third value for a boolean.
            unseen = [] if column.is_boolean else ["never seen", *column.replace]
            cells = drawn(known, ["", *column.missing, *unseen, *spelt]).astype(object)
            rows[names[column.name]] = cells.reshape(-1, *[1] * (spec.shape.rank - 1))
            continue
        parts = []
        for name in slot_names(column):
            own = np.flatnonzero(features.slots == ensemble.layout.names.index(name))
            points = features.take(own).points.astype(np.float32)
            usual = np.append(points, points + np.abs(points) / 1000).astype(np.float64) + (column.centre or 0)
            parts.append(drawn(usual, [np.nan, 0, *number_replacements(column)]))
        rows[names[column.name]] = np.stack(parts, 1).astype(spec.dtype.as_numpy_dtype).reshape(-1, *spec.shape[1:])
    return rows


def cleaned_numbers(graph: GraphBuilder, raw: str, column: Column) -> str:
    """A column of numbers as float32, with its markers replaced and any centre taken off."""
    values, number = raw, np.float32 if column.centre is None else np.float64
    for old, new in number_replacements(column).items():
        values = graph.op("Where", graph.op("Equal", raw, number(old)), number(new), values)
    if column.centre is None:
        return values
    return graph.op("Cast", graph.op("Sub", values, number(column.centre)), to=TensorProto.FLOAT)


def category_places(
    graph: GraphBuilder, raw: str, column: Column, vocabulary: list[str], used: np.ndarray
) -> tuple[str, np.ndarray]:
    """Each row's place among some ids, as float32, and those ids. The first stands for all that are not `used`."""
    entries = IdEntries.of(column, vocabulary)
    # Where trees single out unseen values, every known one has to be told from them.
    wanted = range(entries.unseen) if entries.unseen in used else used.tolist()
    ids = np.array([entries.unseen, MISSING_ID, *wanted])
    place_of = {number: place for place, number in enumerate(ids.tolist())}

    def places(table: Mapping[str, int]) -> dict[str, int]:
        return {text: place_of.get(number, _OTHER) for text, number in table.items()}

    if not entries.folded:
        return _look_up(graph, raw, places(entries.exact), column, fold=False), ids
    found = _look_up(graph, raw, places(entries.folded), column, fold=True)
    if entries.exact:
        exact = _look_up(graph, raw, places(entries.exact), column, fold=False)
        is_exact = graph.op("RegexFullMatch", raw, pattern=_any_of(list(entries.exact), column, fold=False))
        found = graph.op("Where", is_exact, exact, found)
    return found, ids


def _look_up(graph: GraphBuilder, raw: str, places: Mapping[str, int], column: Column, fold: bool) -> str:
    """Each text's place, as float32.

    ONNX can neither trim text nor, without a locale, lower its case. So a pattern gives each bit of the place.
    """
    if sum(len(text) for text, place in places.items() if place) > _MOST_CHARACTERS:
        raise InputError(f"ONNX cannot express {column.name!r}: the trees tell too many of its values apart.")
    bits = []
    for bit in (1 << shift for shift in range(max(places.values()).bit_length())):
        if texts := [text for text, place in places.items() if place & bit]:
            is_set = graph.op("RegexFullMatch", raw, pattern=_any_of(texts, column, fold))
            bits.append(graph.op("Where", is_set, np.float32(bit), np.float32(0)))
    return graph.op("Sum", *bits) if bits else graph.op("ConstantOfShape", graph.op("Shape", raw))


def _any_of(texts: list[str], column: Column, fold: bool) -> str:
    """A pattern that matches any of the texts amid whitespace, and with `fold` in any ASCII case."""

    def escaped(character: str) -> str:
        if fold and character in string.ascii_letters:  # RE2's own folding goes beyond ASCII
            return f"[{character.lower()}{character.upper()}]"
        return character if character.isalnum() else f"\\x{{{ord(character):x}}}"

    def spelt(text: str) -> str:
        whole = re.match(WHOLE, text, re.ASCII) if column.point is not None else None
        return rf"{whole[1]}(?:\.0+)?" if whole else "".join(map(escaped, text))

    spaces = f"[{''.join(map(escaped, WHITESPACE))}]*"
    return f"{spaces}(?:{'|'.join(map(spelt, texts))}){spaces}"


def as_matrix(graph: GraphBuilder, columns: list[str]) -> str:
    """The columns side by side. They are float64, so that the leaves are summed in it, as in the SavedModel."""
    stacked = graph.op("Concat", *(graph.op("Unsqueeze", one, np.array([1])) for one in columns), axis=1)
    return graph.op("Cast", stacked, to=TensorProto.DOUBLE)


class SlotColumn(NamedTuple):
    """Where a slot is in the matrix that the trees read."""

    position: int
    ids: np.ndarray | None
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


def tree_attributes(ensemble: Ensemble, columns: Mapping[int, SlotColumn]) -> dict[str, Any]:
    """The forest as the attributes of TreeEnsembleRegressor. `columns` are by slot."""
    forest, features = ensemble.forest, ensemble.features
    goes_right = np.unpackbits(forest.goes_right, axis=1, bitorder="little").astype(bool)  # [nodes, codes]
    is_split, sizes = forest.is_split, features.sizes
    nodes: list[_Node] = []
    targets: list[tuple[int, int, int, float]] = []

    def tests(node: int) -> tuple[list[tuple[str, float]], bool, bool]:
        """Conditions, whether a row that meets any of them goes right, and whether a gap counts as meeting them."""
        feature, right = forest.features[node], goes_right[node]
        if (ids := columns[features.slots[feature]].ids) is None:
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
            column = columns[features.slots[forest.features[node]]].position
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


class GraphBuilder:
    """An ONNX graph under construction. A value is its name, and a NumPy value among inputs becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def op(self, kind: str, *inputs: Any, domain: str = "", output: str | None = None, **attributes: Any) -> str:
        """Adds an op, and returns its one output."""
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        output = output or f"{kind}/{len(self._nodes)}"  # no input's name has a slash
        self._nodes.append(helper.make_node(kind, names, [output], domain=domain, **attributes))
        return output

    def _constant(self, value: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), f"constant/{len(self._constants)}"))
        return self._constants[-1].name

    def model(self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
        graph = helper.make_graph(self._nodes, "refit", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="tfx-refit")
