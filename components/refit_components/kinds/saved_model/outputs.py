"""Calls a classifier or a regressor that another tool exported, and gives its answers as Refit's own have them."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
import pyarrow as pa
import tensorflow as tf
from scipy import special

from refit_components.data.reader import cells_of
from refit_components.data.values.cells import as_lists, as_text, is_list, lengths, singletons
from refit_components.evaluation.signatures import DefaultSignature, default_signature
from refit_components.features.inputs import failure_reason
from refit_components.kinds.saved_model.config import SavedModelConfig
from refit_components.kinds.tabular.labels import positive_index
from refit_components.runtime import progress
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError

_USUAL_OUTPUTS = ("probabilities", "logistic", "prediction")
_ROUNDING = 1e-2  # of probabilities in half precision


def outputs_of(model: StoredModel, table: pa.Table, is_typed: bool) -> dict[str, np.ndarray]:
    """The outputs of `from_columns`, as if the model had that signature. The features may be typed or not."""
    signature, config, classes = default_signature(model), cast(SavedModelConfig, model.config), model.plan.classes
    lists = {name: _as_taken(table, name, signature.features[name]) for name in model.plan.table.features}
    try:
        outputs = signature.function(**_inputs(signature, lists))
    except tf.errors.InvalidArgumentError as error:
        raise InputError(f"The model refused its inputs: {failure_reason(error)}") from None
    name = _output_name(outputs, config)
    values = outputs[name].numpy().reshape(len(table), -1)
    if values.shape[1] not in ({1, 2} if len(classes) == 2 else {len(classes) or 1}):
        wanted = f"{config.label!r} has {len(classes)} classes" if classes else f"{config.label!r} is a quantity"
        raise InputError(
            f"The model's {name!r} has {values.shape[1]} values a row, and {wanted}. Set `task` or `classes`."
        )
    if (unanswered := ~np.isfinite(values).all(1)).any():
        gaps = ", ".join(repr(feature) for feature, cells in lists.items() if not lengths(cells)[unanswered].all())
        progress.warn(f"The model gives some rows no finite answer.{f' They have gaps in {gaps}.' if gaps else ''}")
    if not classes:
        return {"prediction": values.astype(np.float32)}
    probabilities = _probabilities(values.astype(np.float64), name, config, classes)
    best = probabilities.argmax(1)
    if len(classes) == 2:
        positive = positive_index(config, classes)
        best = np.where(probabilities[:, positive] > config.threshold, positive, 1 - positive)
    names = np.array([*classes, None], object)[np.where(unanswered, -1, best), None]
    return {"probabilities": probabilities.astype(np.float32), "prediction": names}


def _as_taken(table: pa.Table, name: str, dtype: tf.DType) -> pa.Array:
    """A list for each row, of the type that a tf.Example would carry."""
    cells = cells_of(table, name)
    cells = cells if is_list(cells) else singletons(cells)
    items = cells.flatten()
    try:
        if dtype == tf.string:
            items = (items if "binary" in str(items.type) else as_text(items)).cast(pa.large_binary())
        else:
            items = items.cast(pa.float32(), safe=False) if dtype.is_floating else items.cast(pa.int64())
    except pa.ArrowInvalid as error:
        raise InputError(f"The model takes {name!r} as {dtype.name}: {error}.") from None
    return as_lists(items, lengths(cells))


def _inputs(signature: DefaultSignature, lists: dict[str, pa.Array]) -> dict[str, tf.Tensor]:
    if signature.examples:
        from tfx_bsl.coders.example_coder import RecordBatchToExamples

        batch = pa.RecordBatch.from_arrays(list(lists.values()), list(lists))
        return {signature.examples: tf.constant(RecordBatchToExamples(batch))}
    if labels := signature.specs.keys() - lists.keys():
        raise InputError(f"The model takes {min(labels)!r}, which no request will have. Export it without that input.")
    return {name: _tensor(name, lists[name], spec) for name, spec in signature.specs.items()}


def _tensor(name: str, cells: pa.Array, spec: tf.TensorSpec) -> tf.Tensor:
    counts = lengths(cells)
    width = spec.shape[1:].num_elements() or max(int(counts.max()), 1)
    if counts.max() > width or (counts.min() < width and not (spec.dtype.is_floating or spec.dtype == tf.string)):
        found = counts.max() if counts.max() > width else counts.min()
        raise InputError(f"The model takes {width} of {name!r} in every row, and one has {found}.")
    gap = b"" if spec.dtype == tf.string else np.nan if spec.dtype.is_floating else 0
    values = np.full((len(cells), width), gap, spec.dtype.as_numpy_dtype)
    values[np.arange(width) < counts[:, None]] = cells.flatten().to_numpy(False)
    return tf.constant(values.reshape(len(cells), *(size or -1 for size in spec.shape[1:])), spec.dtype)


def _output_name(outputs: dict[str, Any], config: SavedModelConfig) -> str:
    usual = [config.output] if config.output else [*_USUAL_OUTPUTS, *(outputs if len(outputs) == 1 else ())]
    for name in usual:
        if name in outputs and outputs[name].dtype.is_floating:
            return name
    found = ", ".join(f"{name!r} ({tensor.dtype.name})" for name, tensor in outputs.items())
    raise InputError(f"The model's outputs are {found}. Set `output` to the one with its scores, which are floats.")


def _probabilities(values: np.ndarray, name: str, config: SavedModelConfig, classes: tuple[str, ...]) -> np.ndarray:
    """One column is the positive class's."""
    if config.logits:
        values = special.expit(values) if values.shape[1] == 1 else special.softmax(values, 1)
    if values.shape[1] == 1:
        values = np.hstack([1 - values, values] if positive_index(config, classes) else [values, 1 - values])
    if (values < -_ROUNDING).any() or (np.abs(values.sum(1) - 1) > _ROUNDING).any():
        raise InputError(
            f"The model's {name!r} holds no probabilities. If they are logits, set `logits` to true; if "
            f"{config.label!r} is a quantity, set `task` to regression."
        )
    return values
