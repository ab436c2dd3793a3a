"""A SavedModel's signatures in the JSON of TensorFlow Serving's REST API.

It follows tensorflow/serving, tensorflow_serving/util/json_tensor.cc.
"""

from __future__ import annotations

import base64
import itertools
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import types_pb2

from refit_components.data.names import nearest
from refit_components.data.values.cells import shown
from refit_components.evaluation.session_check import trial_input
from refit_components.features.inputs import failure_reason
from refit_components.kind import kind_named
from refit_models.core.errors import InputError
from refit_pipelines.serving import limits
from refit_pipelines.serving.predictor import Predictor


@dataclass(frozen=True)
class Call:
    """A request that has been checked against its signature and the limits."""

    name: str
    pieces: list[dict[str, Any]]
    """The inputs by name, as JSON values, for each few rows."""
    by_row: bool
    """Whether it has `instances` and gets `predictions`, and not `inputs` and `outputs`."""


class Signatures:
    """Calls and describes a SavedModel's signatures, as TensorFlow Serving does."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._functions = predictor, dict(predictor.model.module.signatures)
        own_call = kind_named(predictor.model.config.kind).call
        self._call = pkgutil.resolve_name(own_call) if own_call else _call

    def warm_up(self) -> None:
        """Calls each signature once. Another tool's are left out, as nothing tells which inputs they take."""
        for name, function in () if self._predictor.model.plan.foreign else self._functions.items():
            function(
                **{
                    key: tf.constant(trial_input(name, key, spec.shape, spec.dtype.as_numpy_dtype), spec.dtype)
                    for key, spec in _inputs(function).items()
                }
            )

    def metadata(self) -> dict[str, Any]:
        """Describes each signature's inputs and outputs, for the route `/metadata`."""

        def described(specs: dict[str, Any]) -> dict[str, Any]:
            return {key: _tensor_info(key, spec) for key, spec in specs.items()}

        return {
            name: {
                "inputs": described(_inputs(function)),
                "outputs": described(function.structured_outputs),
                "method_name": "tensorflow/serving/predict",
            }
            for name, function in self._functions.items()
        }

    def checked(self, body: dict[str, Any]) -> Call:
        """Finds a request's signature and inputs, and cuts its rows into pieces."""
        name = body.get("signature_name") or "serving_default"
        if not isinstance(name, str) or name not in self._functions:
            raise InputError(f"The model has no signature {shown(name)}. {nearest(shown(name), self._functions)}")
        if (by_row := "instances" in body) == ("inputs" in body):
            raise InputError("Give either `instances`, a list of rows, or `inputs`, a tensor for each name.")
        specs = _inputs(self._functions[name])
        given = _stacked(body["instances"], specs) if by_row else _by_name(body["inputs"], specs, takes_others=True)
        lists = {key: given[key] for key, spec in specs.items() if spec.shape.rank != 0 and type(given[key]) is list}
        sizes = set(map(len, lists.values()))
        slices = limits.pieces(max(sizes, default=1), itertools.chain(*lists.values()), given.get("top", 1))
        # Among several inputs, one may be a list that holds for all rows, such as the items to leave out.
        if len(sizes) == 1 and (by_row or len(lists) == 1 or name == "from_columns"):
            return Call(name, [given | {key: rows[part] for key, rows in lists.items()} for part in slices], by_row)
        return Call(name, [given], by_row)

    def outputs(self, call: Call) -> Iterator[dict[str, Any]]:
        """Yields the outputs of each piece by name, as JSON values."""
        function, model = self._functions[call.name], self._predictor.model
        for given in call.pieces:
            tensors = {key: _tensor(key, given[key], spec) for key, spec in _inputs(function).items()}
            try:
                outputs = self._call(model, self._predictor.config, function, tensors)
            except tf.errors.InvalidArgumentError as error:
                raise InputError(f"`{call.name}` refused its inputs: {failure_reason(error)}") from None
            yield {key: _as_json(key, values) for key, values in outputs.items()}


def _call(_model: Any, _config: Any, function: Any, inputs: dict[str, tf.Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.numpy() for name, tensor in function(**inputs).items()}


def _inputs(function: Any) -> dict[str, Any]:
    return dict(function.structured_input_signature[1])


def _tensor_info(key: str, spec: Any) -> dict[str, Any]:
    sizes = [] if spec.shape.rank is None else spec.shape.as_list()
    dimensions = [{"size": str(-1 if size is None else size), "name": ""} for size in sizes]
    return {
        "dtype": types_pb2.DataType.Name(spec.dtype.as_datatype_enum),
        "tensor_shape": {"dim": dimensions, "unknown_rank": spec.shape.rank is None},
        "name": f"{key}:0",
    }


def _is_binary(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"b64"}


def _by_name(value: Any, specs: dict[str, Any], takes_others: bool = False) -> dict[str, Any]:
    """Checks that a value has the signature's inputs, and returns just those. An only input needs no name."""
    if len(specs) == 1 and (not isinstance(value, dict) or _is_binary(value)):
        return dict.fromkeys(specs, value)
    if not isinstance(value, dict):
        raise InputError(f"The signature has several inputs, so give an object with {', '.join(sorted(specs))}.")
    if lacking := specs.keys() - value.keys():
        raise InputError(f"The input {min(lacking)!r} is missing.")
    if not takes_others and (unknown := value.keys() - specs.keys()):
        raise InputError(f"The signature has no input {shown(min(unknown))}. {nearest(min(unknown)[:99], specs)}")
    return {key: value[key] for key in specs}


def _stacked(instances: Any, specs: dict[str, Any]) -> dict[str, Any]:
    """Turns a list of rows into a list of values for each input."""
    if not isinstance(instances, list) or not instances:
        raise InputError("`instances` must be a list with at least one row.")
    limits.pieces(len(instances), (), 1)
    if scalars := [key for key, spec in specs.items() if spec.shape.rank == 0]:
        raise InputError(
            f"The input {scalars[0]!r} is one value for all rows, so use `inputs` in place of `instances`."
        )
    rows = [_by_name(instance, specs) for instance in instances]
    return {key: [row[key] for row in rows] for key in specs}


def _tensor(key: str, value: Any, spec: Any) -> tf.Tensor:
    """Turns nested JSON lists into a tensor. Each item's type is checked, as NumPy would convert a wrong one."""
    dtype = spec.dtype
    types = (str,) if dtype == tf.string else (bool,) if dtype.is_bool else (int,) if dtype.is_integer else (int, float)

    def checked(item: Any, depth: int) -> Any:
        if depth and isinstance(item, list):
            return [checked(inner, depth - 1) for inner in item]
        if not depth and type(item) in types:
            return item.encode() if isinstance(item, str) else item
        if not depth and dtype == tf.string and _is_binary(item):
            return base64.b64decode(item["b64"] + "=" * (-len(item["b64"]) % 4), validate=True)  # padding is optional
        raise ValueError(f"{shown(item)} does not fit")

    try:
        tensor = tf.constant(np.array(checked(value, spec.shape.rank), dtype.as_numpy_dtype), dtype)
        if not spec.shape.is_compatible_with(tensor.shape):
            raise ValueError(f"its shape is {tensor.shape}")
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"The input {key!r} must be {dtype.name} of shape {spec.shape}: {str(error)[:99]}.") from None
    return tensor


def _as_json(name: str, values: Any) -> Any:
    """Strings are text, unless the output's name ends in `_bytes`."""

    def written(content: bytes) -> Any:
        return (
            {"b64": base64.b64encode(content).decode()} if name.endswith("_bytes") else content.decode(errors="replace")
        )

    array = np.asarray(values, object if isinstance(values, bytes) else None)
    return np.asarray(np.frompyfunc(written, 1, 1)(array) if array.dtype == object else array).tolist()
