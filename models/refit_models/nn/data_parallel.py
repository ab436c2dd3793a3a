"""A training step that several workers share.

Each worker computes the loss and gradients of its own rows of a batch. One all-reduce adds them up, and every worker
applies the same sum, so their weights stay equal to the bit.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from refit_models.core.group import Group

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices
_SparseParts = list[tuple[tf.Tensor, ...]]
"""For each gradient, what is not in the summed vector: nothing if it is dense, else its rows and maybe its values."""


class DataParallelStep:
    """Runs a step as two graphs, with the exchange between them in Python, where a `Group` has its collectives.

    Args:
        group: The workers. Each must call the step for every batch.
        variables: What is trained. Only their shapes are used.
        gradients: From the tensors of `signature` to this worker's part of the batch's loss, and a gradient for each
            of `variables`. The workers' parts must add up to the batch's.
        apply: Updates the variables. It takes the summed gradients, and then the step's `scalars`.
        signature: The `TensorSpec`s of the arguments of `gradients`.
        scalars: How many floats `apply` takes besides the gradients, such as a learning rate.
        same_rows: Whether a sparse gradient names the same rows on every worker. Its values are then summed with the
            dense gradients. Otherwise all workers' rows and values are gathered, which costs more messages.
        options: For `tf.function`.
    """

    def __init__(
        self,
        group: Group,
        variables: Sequence[Any],
        gradients: Callable[..., tuple[tf.Tensor, Sequence[Gradient]]],
        apply: Callable[..., Any],
        signature: Sequence[Any],
        *,
        scalars: int = 0,
        same_rows: bool = False,
        **options: bool,
    ) -> None:
        self._group, self._same_rows = group, same_rows
        self._shapes = [list(variable.shape) for variable in variables]

        def before_exchange(*inputs: Any) -> tuple[tf.Tensor, _SparseParts]:
            return self._pack(*gradients(*inputs))

        def after_exchange(summed: tf.Tensor, sparse: _SparseParts, *values: tf.Tensor) -> Any:
            return apply(self._unpack(summed, sparse), *values)

        self._before_exchange = tf.function(before_exchange, **options).get_concrete_function(*signature)
        # Which gradients are sparse shows only once the first graph is traced. Their length changes with each batch.
        sparse_signature = [
            tuple(map(tf.TensorSpec, ([None], [None, *shape[1:]]), [part.dtype for part in parts]))
            for shape, parts in zip(self._shapes, self._before_exchange.structured_outputs[1], strict=True)
        ]
        self._after_exchange = tf.function(after_exchange, **options).get_concrete_function(
            tf.TensorSpec([None]), sparse_signature, *[tf.TensorSpec([])] * scalars
        )

    def __call__(self, inputs: Sequence[Any], *scalars: float) -> tuple[float, Any]:
        """Takes one step, and returns the whole batch's loss and the result of `apply`."""
        packed, sparse = self._before_exchange(*inputs)
        total = self._group.all_reduce(packed.numpy())
        if not self._same_rows:
            sparse = tf.nest.map_structure(lambda part: np.concatenate(self._group.all_gather(part.numpy())), sparse)
        return float(total[0]), self._after_exchange(total[1:], sparse, *scalars)

    def _pack(self, loss: tf.Tensor, gradients: Sequence[Gradient]) -> tuple[tf.Tensor, _SparseParts]:
        """Puts the loss and all else that is summed into one vector, so that it costs one message."""
        summed = [loss]
        sparse: _SparseParts = []
        for gradient in gradients:
            if not isinstance(gradient, tf.IndexedSlices):
                summed.append(gradient)
                sparse.append(())
            elif self._same_rows:
                summed.append(gradient.values)
                sparse.append((gradient.indices,))
            else:
                sparse.append((gradient.indices, gradient.values))
        return tf.concat([tf.reshape(part, [-1]) for part in summed], 0), sparse

    def _unpack(self, summed: tf.Tensor, sparse: _SparseParts) -> list[Gradient]:
        """Undoes `_pack`, for a vector that no longer starts with the loss."""
        shapes = [
            [tf.size(parts[0]), *shape[1:]] if parts else shape
            for shape, parts in zip(self._shapes, sparse, strict=True)
            if self._same_rows or not parts
        ]
        pieces = tf.split(summed, [math.prod(shape) for shape in shapes])
        sums = iter([tf.reshape(piece, shape) for piece, shape in zip(pieces, shapes, strict=True)])
        gradients = []
        for shape, parts in zip(self._shapes, sparse, strict=True):
            if parts:
                values = next(sums) if self._same_rows else parts[1]
                gradients.append(tf.IndexedSlices(values, parts[0], tf.constant(shape)))
            else:
                gradients.append(next(sums))
        return gradients
