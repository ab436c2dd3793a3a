"""A version as the server holds it, and its SavedModel's signatures in the JSON of TensorFlow Serving's REST API."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import types_pb2

from refit_components.data.names import nearest
from refit_components.data.values.cells import shown
from refit_components.evaluation.session_check import trial_input
from refit_components.features.inputs import failure_reason
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_pipelines.job.config import Job
from refit_pipelines.registry.registry import Registry
from refit_pipelines.serving.limits import refuse_rows
from refit_pipelines.serving.predictor import Predictor
from refit_pipelines.serving.stored_version import StoredVersion, input_monitor


class ServedVersion(StoredVersion):
    """A version that is loaded and warm. A request keeps the one that it began with, and so its files."""

    def __init__(self, job: Job, registry: Registry, number: int, overrides: Sequence[str]) -> None:
        super().__init__(registry, number)
        self.predictor = Predictor(self.model, job.data, overrides)
        self.monitor = input_monitor(job, self.predictor.input_spec, self.statistics)
        self.signatures = Signatures(self.model)
        # TensorFlow optimizes each signature on its first call.
        self.signatures.warm_up()
        self.predictor.answer(self.predictor.trial_rows(1))


class Signatures:
    """Calls and describes a SavedModel's signatures, as TensorFlow Serving does."""

    def __init__(self, model: StoredModel) -> None:
        self._functions, self._is_foreign = dict(model.module.signatures), model.plan.foreign

    def warm_up(self) -> None:
        """Calls each signature once. Another tool's are left out, as nothing tells which inputs they take."""
        for function in () if self._is_foreign else self._functions.values():
            specs = _inputs(function).items()
            function(
                **{key: tf.constant(trial_input(key, s.shape, s.dtype.as_numpy_dtype), s.dtype) for key, s in specs}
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

    def predict(self, body: dict[str, Any]) -> dict[str, Any]:
        """Answers a request. `instances`, a list of rows, gives `predictions`; `inputs`, by name, gives `outputs`."""
        name = body.get("signature_name") or "serving_default"
        if not isinstance(name, str) or name not in self._functions:
            raise InputError(f"The model has no signature {shown(name)}. {nearest(str(name)[:99], self._functions)}")
        if ("instances" in body) == ("inputs" in body):
            raise InputError("Give either `instances`, a list of rows, or `inputs`, a tensor for each name.")
        function, specs = self._functions[name], _inputs(self._functions[name])
        given = _by_name(body["inputs"], specs) if "inputs" in body else _stacked(body["instances"], specs)
        tensors = {key: _tensor(key, given[key], spec) for key, spec in specs.items()}
        try:
            outputs = {key: _as_json(tensor.numpy()) for key, tensor in function(**tensors).items()}
        except tf.errors.InvalidArgumentError as error:
            raise InputError(f"`{name}` refused its inputs: {failure_reason(error)}") from None
        if len(outputs) == 1:
            return {"outputs" if "inputs" in body else "predictions": next(iter(outputs.values()))}
        if "inputs" in body:
            return {"outputs": outputs}
        return {"predictions": [dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True)]}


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


def _by_name(value: Any, specs: dict[str, Any]) -> dict[str, Any]:
    """Checks that a value has exactly the signature's inputs. The only input of a signature needs no name."""
    if len(specs) == 1 and (not isinstance(value, dict) or _is_binary(value)):
        return dict.fromkeys(specs, value)
    if not isinstance(value, dict):
        raise InputError(f"The signature has several inputs, so give an object with {', '.join(sorted(specs))}.")
    if lacking := specs.keys() - value.keys():
        raise InputError(f"The input {min(lacking)!r} is missing.")
    if unknown := value.keys() - specs.keys():
        raise InputError(f"The signature has no input {shown(min(unknown))}. {nearest(min(unknown)[:99], specs)}")
    return value


def _stacked(instances: Any, specs: dict[str, Any]) -> dict[str, Any]:
    """Turns a list of rows into a list of values for each input."""
    if not isinstance(instances, list) or not instances:
        raise InputError("`instances` must be a list with at least one row.")
    refuse_rows(len(instances))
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
            return base64.b64decode(item["b64"], validate=True)
        raise ValueError(f"{shown(item)} does not fit")

    if isinstance(value, list):
        refuse_rows(len(value))
    try:
        tensor = tf.constant(np.array(checked(value, spec.shape.rank), dtype.as_numpy_dtype), dtype)
        if not spec.shape.is_compatible_with(tensor.shape):
            raise ValueError(f"its shape is {tensor.shape}")
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"The input {key!r} must be {dtype.name} of shape {spec.shape}: {str(error)[:99]}.") from None
    return tensor


def _as_json(array: np.ndarray) -> Any:
    if array.dtype == object:
        array = np.frompyfunc(lambda text: text.decode(errors="replace"), 1, 1)(array)
    return array.tolist()
