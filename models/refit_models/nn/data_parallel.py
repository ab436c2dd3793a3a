"""The gradient exchange of data-parallel training.

Each worker computes the loss and gradients of its own rows of a batch. One all-reduce adds them up, and every worker
applies the same sum, so their weights stay equal to the bit. A step is two graphs, with the exchange in between:

    packed = pack_gradients(loss, gradients)              ends the first graph
    loss, summed = all_reduce_gradients(group, packed)    in Python
    gradients = unpack_gradients(summed, shapes)          starts the second graph
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.core.distributed.group import Group


def pack_gradients(loss: tf.Tensor, gradients: Sequence[tf.Tensor]) -> tf.Tensor:
    """The loss and then every gradient, as one vector, so that a step costs one message."""
    return tf.concat([tf.reshape(part, [-1]) for part in (loss, *gradients)], 0)


def all_reduce_gradients(group: Group, packed: tf.Tensor) -> tuple[float, np.ndarray]:
    """The workers' summed loss, and their summed gradients as one vector."""
    total = group.all_reduce(packed.numpy())
    return float(total[0]), total[1:]


def unpack_gradients(summed: tf.Tensor, shapes: Sequence[Sequence[Any]]) -> list[tf.Tensor]:
    """Cuts the summed vector into gradients of these shapes. A length in a shape may be a tensor."""
    sizes = [math.prod(shape) for shape in shapes]
    return [tf.reshape(flat, shape) for flat, shape in zip(tf.split(summed, sizes), shapes, strict=True)]
