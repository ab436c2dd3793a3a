"""The wide-and-deep network, from slots to raw scores. Training and the export run this same code.

`InputEncoder` turns slots into table rows, a lookup turns those into vectors, and `forward` computes

    output = bias + Σ wide + Σ crosses + x·W_linear + p·W_pairs + m·W_matches + MLP(x, e₁ … eₙ, p, m)

x is the encoded numbers and eᵢ a column's vector. p = Σᵢ<ⱼ eᵢ⊙eⱼ crosses every two columns as a factorization
machine does (Rendle 2010); shorter vectors are padded with zeros. m says how alike the columns are that share a
table, as in DLRM (Naumov et al. 2019). The weights are an argument, so that their moving average and every posterior
sample can take their place.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from refit_models.embedding.model import CROSSES, LAST, WIDE, Architecture, EmbeddingModel, rows_of
from refit_models.nn.inputs import NumberEncoding
from refit_models.nn.layers import MASKED
from refit_models.nn.lookup import combiner_weights, truncated
from refit_models.slots import SlotTensors

_LARGEST_WEIGHT = 100.0  # in units of the slot's scale; an infinite weight would make every output NaN
_SOFT_NORM = 0.01  # added to a squared norm, so that a vector near zero has no direction
_SHARPNESS = 4.0  # multiplies a cosine, to give it the scale of a logit

Tensors = Mapping[str, tf.Tensor]


class NetworkInputs(NamedTuple):
    """A batch as the lookup and the dense network take it."""

    numbers: tf.Tensor  # [rows, numeric columns]; NaN is missing
    ids: dict[str, tf.SparseTensor]  # table rows, by feature
    weights: dict[str, tf.SparseTensor]


class InputEncoder(tf.Module):
    """Maps slot ids to table rows, scales their weights, and adds the ids of the wide part and of the crosses."""

    def __init__(self, model: EmbeddingModel) -> None:
        super().__init__()
        architecture = model.architecture
        self._architecture = architecture
        crossed = sorted({name for cross in architecture.crosses for name in cross})
        numbers = architecture.layout.numbers
        # Variables, because constants as long as a vocabulary would be copied into every traced graph.
        self._rows = [
            tf.Variable(rows_of(model.slot_keys[feature.name], model.table_keys[feature.table.name]), trainable=False)
            for feature in architecture.embedded
        ]
        self._keys = {
            name: tf.Variable(model.slot_keys[name], trainable=False) for name in crossed if name not in numbers
        }
        self._edges = {name: model.numbers.bin_starts(numbers.index(name)) for name in crossed if name in numbers}

    def __call__(self, slots: SlotTensors) -> NetworkInputs:
        architecture = self._architecture
        numbers = {name: slots.number(name) for name in architecture.layout.numbers}
        slot_ids = slots.sparse_ints | {name: ids for name, (ids, _) in slots.sparse_floats.items()}
        ids, weights = {}, {}
        for feature, rows in zip(architecture.embedded, self._rows, strict=True):
            name = feature.name
            ids[name] = slot_ids[name].with_values(tf.gather(rows, slot_ids[name].values))
            if name in architecture.weight_scales:
                scaled = slots.sparse_floats[name][1].values / architecture.weight_scales[name]
                weights[name] = ids[name].with_values(tf.clip_by_value(scaled, -_LARGEST_WEIGHT, _LARGEST_WEIGHT))
        if ids:
            ids[WIDE], weights[WIDE] = self._wide(ids, weights)
        for feature in architecture.sequences:
            ids[feature.name] = _newest_first(ids[feature.name.removesuffix(LAST)], feature.max_sequence_length)
        if architecture.crosses:
            ids[CROSSES] = self._crosses(slot_ids, numbers)
        matrix = tf.stack(list(numbers.values()), 1) if numbers else tf.zeros([slots.rows, 0])
        return NetworkInputs(matrix, ids, weights)

    def _wide(
        self, ids: dict[str, tf.SparseTensor], weights: dict[str, tf.SparseTensor]
    ) -> tuple[tf.SparseTensor, tf.SparseTensor]:
        """Returns every column's ids side by side, and their factors, so that one lookup sums all linear weights."""
        parts, factors = [], []
        wide_rows = self._architecture.wide_rows
        for feature in self._architecture.embedded:
            rows = ids[feature.name]
            parts.append(rows.with_values(rows.values + wide_rows[feature.name].start))
            factor = combiner_weights(rows, weights.get(feature.name), feature.table.combiner)
            factors.append(rows.with_values(tf.ones_like(rows.values, tf.float32) if factor is None else factor))
        return tf.sparse.concat(1, parts), tf.sparse.concat(1, factors)

    def _crosses(self, slot_ids: dict[str, tf.SparseTensor], numbers: dict[str, tf.Tensor]) -> tf.SparseTensor:
        """Returns each row's buckets in the table of crosses. A number takes part by its bin, or by -1 if missing.

        It hashes keys and not slot ids, so that a combination keeps its bucket from one version to the next.
        """
        values = {
            name: slot_ids[name].with_values(tf.gather(keys, slot_ids[name].values))
            for name, keys in self._keys.items()
        }
        for name, edges in self._edges.items():
            is_above_edge = numbers[name][:, None] > edges  # [rows, edges]
            bins = tf.reduce_sum(tf.cast(is_above_edge, tf.int64), 1)
            values[name] = tf.where(tf.math.is_nan(numbers[name]), tf.constant(-1, tf.int64), bins)[:, None]
        buckets = self._architecture.spec.tables[CROSSES].vocabulary_size
        crossed = [
            tf.sparse.cross_hashed([values[name] for name in cross], buckets, hash_key=index + 1)
            for index, cross in enumerate(self._architecture.crosses)
        ]
        return tf.sparse.concat(1, crossed)


def _newest_first(ids: tf.SparseTensor, length: int) -> tf.SparseTensor:
    """Returns each row's last ids, in reverse."""
    rows = ids.indices[:, 0]
    ends = tf.searchsorted(rows, rows, "right", tf.int64)
    reversed_ids = ids.with_values(tf.gather(ids.values, ends - 1 - ids.indices[:, 1]))
    return truncated(reversed_ids, length)


def initial_weights(
    architecture: Architecture, numbers: NumberEncoding, class_shares: np.ndarray, random: np.random.Generator
) -> dict[str, np.ndarray]:
    """Returns the dense weights before training. They predict about the class shares, or the label's centre."""
    outputs = architecture.outputs
    dimensions = [feature.table.dimension for feature in architecture.embedded]
    pairs = max(dimensions, default=0)
    weights = {
        "bias": _initial_bias(architecture.classes, class_shares),
        "linear": np.zeros((numbers.size, outputs)),
        "pairs": np.ones((pairs, 1)) if outputs == 1 else random.normal(size=(pairs, outputs)),
    }
    if matches := 2 * len(architecture.matches):
        weights["matches"] = np.full((matches, outputs), 1.0 if outputs == 1 else 0.0)
    for index, feature in enumerate(architecture.sequences):
        # At first, attention falls with the root of the distance.
        weights[f"recency_{index}"] = -0.5 * np.log1p(np.arange(feature.max_sequence_length))
    inputs = numbers.size + sum(dimensions) + pairs + matches
    for layer, width in enumerate(architecture.hidden):
        weights[f"kernel_{layer}"] = random.normal(size=(inputs, width)) / np.sqrt(inputs)
        weights[f"bias_{layer}"] = np.zeros(width)
        inputs = width
    if architecture.hidden:
        # The first inputs flag missing values. At zero, one that training never saw stands for the column's mean.
        weights["kernel_0"][: len(numbers.centre)] = 0
        weights["head"] = np.zeros((inputs, outputs))
    return {name: value.astype(np.float32) for name, value in weights.items()}


def _initial_bias(classes: int, class_shares: np.ndarray) -> np.ndarray:
    """Returns `[outputs]`: each class's log share, the log odds of two classes, or the mean of a scaled target."""
    if not classes:
        return np.zeros(1)
    log_shares = np.log(np.maximum(class_shares, 1e-6))
    return log_shares if classes > 2 else np.diff(log_shares)


def forward(
    architecture: Architecture,
    weights: Tensors,
    numbers: tf.Tensor,
    vectors: Tensors,
    dropout: Callable[[tf.Tensor, int], tf.Tensor] | None = None,
) -> tf.Tensor:
    """Returns logits or the scaled target, `[rows, outputs]`. Stacked weights give `[samples, rows, outputs]`.

    Args:
        numbers: The encoded numbers, `[rows, encoding size]`.
        vectors: By feature, `[rows, dimension]`. The dimension of `WIDE` and `CROSSES` is `outputs`.
        dropout: Takes a hidden layer's units and the layer's index.
    """
    output = weights["bias"][..., None, :] + sum(vectors[name] for name in (WIDE, CROSSES) if name in vectors)
    if numbers.shape[1]:  # oneDNN aborts the process on a product over no columns
        output += numbers @ weights["linear"]
    inputs = [numbers]
    if embedded := [vectors[feature.name] for feature in architecture.embedded]:
        width = weights["pairs"].shape[-2]
        padded = [tf.pad(vector, [[0, 0], [0, width - vector.shape[1]]]) for vector in embedded]
        # Σᵢ<ⱼ eᵢ⊙eⱼ = ((Σeᵢ)² − Σeᵢ²)/2, which takes time linear in the number of columns.
        square_of_sum = tf.square(tf.add_n(padded))
        sum_of_squares = tf.add_n([tf.square(vector) for vector in padded])
        pairs = (square_of_sum - sum_of_squares) / 2  # [rows, width]
        output += pairs @ weights["pairs"]
        inputs += [*embedded, pairs]
    if architecture.matches:
        matches = _matches(architecture, weights, vectors)
        output += matches @ weights["matches"]
        inputs = [tf.broadcast_to(one, tf.concat([tf.shape(matches)[:-1], one.shape[1:]], 0)) for one in inputs]
        inputs.append(matches)
    units = tf.concat(inputs, -1)
    for layer in range(len(architecture.hidden)):
        units = tf.nn.relu(units @ weights[f"kernel_{layer}"] + weights[f"bias_{layer}"][..., None, :])
        if dropout:
            units = dropout(units, layer)
    if architecture.hidden:
        output += units @ weights["head"]
    return output


def _matches(architecture: Architecture, weights: Tensors, vectors: Tensors) -> tf.Tensor:
    """Returns two numbers for each pair of `matches`, `[rows, 2 · pairs]`, or with stacked weights one for each sample.

    Two vectors give their dot product and their cosine. A sequence and a candidate give two means of the candidate's
    cosines with the sequence: one weighted by recency, and one by attention to the recent ids that are most like it.
    """

    def direction(name: str) -> tf.Tensor:
        return vectors[name] * tf.math.rsqrt(tf.reduce_sum(tf.square(vectors[name]), -1, keepdims=True) + _SOFT_NORM)

    sequences, found = [feature.name for feature in architecture.sequences], []
    for first, second in architecture.matches:
        if first not in sequences:
            cosine = tf.reduce_sum(direction(first) * direction(second), 1)
            found += [tf.reduce_sum(vectors[first] * vectors[second], 1), _SHARPNESS * cosine]
            continue
        cosines = _SHARPNESS * tf.linalg.matvec(direction(first), direction(second))  # [rows, length]
        is_empty = tf.reduce_all(tf.equal(vectors[first], 0), 2)
        recency = weights[f"recency_{sequences.index(first)}"][..., None, :] + tf.where(is_empty, MASKED, 0.0)
        for scores in (recency, recency + cosines):
            # By way of its logarithm, since TensorFlow logs a false error when it optimizes a softmax of this shape.
            found.append(tf.reduce_sum(tf.exp(tf.nn.log_softmax(scores)) * cosines, -1))
    for_each_sample = tf.zeros_like(weights["bias"][..., :1])
    return tf.stack([one + for_each_sample for one in found], -1)
