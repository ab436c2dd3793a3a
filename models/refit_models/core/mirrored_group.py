"""A `Group` of several workers, whose collectives are those of TensorFlow's `MultiWorkerMirroredStrategy`."""

from __future__ import annotations

import functools
import math
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from refit_models.core.group import SINGLE_WORKER, Group

_MIN_MESSAGE_LENGTH = 256  # elements
_MAX_MESSAGE_LENGTH = 1 << 19  # TensorFlow and gRPC hold several copies of a message
_WORD_BYTES = 8

_Collective = Literal["all_reduce", "all_gather"]


class MirroredGroup(Group):
    """The workers that `TF_CONFIG` lists. Build it before TensorFlow runs any op; it waits for all the others."""

    def __init__(self) -> None:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        self._strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
        tasks = _tasks(resolver)
        self.rank = tasks.index((resolver.task_type, resolver.task_id))
        self.size = len(tasks)
        self._traced = functools.cache(self._trace)

    def all_reduce(self, array: np.ndarray) -> np.ndarray:
        return self._exchange("all_reduce", np.ravel(array))[0].reshape(np.shape(array))

    def all_gather(self, array: np.ndarray) -> list[np.ndarray]:
        # Each worker fills in its own place, so the sum tells all of them every array's length.
        lengths = np.zeros(self.size, np.int64)
        lengths[self.rank] = len(array)
        lengths = self.all_reduce(lengths)

        # Any dtype travels as its bytes, in int64 words, padded to the length of the longest array.
        row_bytes = array.itemsize * math.prod(array.shape[1:])
        words = np.zeros(math.ceil(lengths.max() * row_bytes / _WORD_BYTES), np.int64)
        words.view(np.uint8)[: array.nbytes] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)

        arrays = []
        for received, length in zip(self._exchange("all_gather", words), lengths, strict=True):
            unpadded = received.view(np.uint8)[: length * row_bytes]
            arrays.append(unpadded.view(array.dtype).reshape(length, *array.shape[1:]))
        return arrays

    def _exchange(self, collective: _Collective, values: np.ndarray) -> np.ndarray:
        """Sends `values`, [n], in messages of bounded length. Returns [1, n] if reduced and [size, n] if gathered."""
        result = np.empty((1 if collective == "all_reduce" else self.size, len(values)), values.dtype)
        for start in range(0, len(values), _MAX_MESSAGE_LENGTH):
            chunk = values[start : start + _MAX_MESSAGE_LENGTH]
            message = np.zeros(_padded_length(len(chunk)), values.dtype)
            message[: len(chunk)] = chunk
            received = self._traced(collective, message.dtype, len(message))(message)
            result[:, start : start + len(chunk)] = received.numpy()[:, : len(chunk)]
        return result

    def _trace(self, collective: _Collective, dtype: np.dtype, length: int) -> Any:
        """Traces one collective for messages of this dtype and length."""
        replicas_per_worker = self._strategy.num_replicas_in_sync // self.size

        def on_replica(message: tf.Tensor) -> tf.Tensor:
            context = tf.distribute.get_replica_context()
            # With several GPUs a worker has several replicas. The first sends the message, and the others zeros.
            is_first = tf.cast(context.replica_id_in_sync_group % replicas_per_worker == 0, message.dtype)
            row = tf.identity(message * is_first)[None]  # [1, length]
            if collective == "all_reduce":
                return context.all_reduce("SUM", row)
            return context.all_gather(row, 0)[::replicas_per_worker]

        def run(message: tf.Tensor) -> tf.Tensor:
            return self._strategy.experimental_local_results(self._strategy.run(on_replica, (message,)))[0]

        return tf.function(run, autograph=False).get_concrete_function(tf.TensorSpec([length], dtype))


@functools.cache
def this_group() -> Group:
    """Returns the group that `TF_CONFIG` makes this process a part of."""
    tasks = _tasks(tf.distribute.cluster_resolver.TFConfigClusterResolver())
    return MirroredGroup() if len(tasks) > 1 else SINGLE_WORKER


def _tasks(resolver: Any) -> list[tuple[str, int]]:
    """Lists the cluster's tasks in the order of their ranks, with the chief first."""
    cluster = resolver.cluster_spec().as_dict()
    return [(job, index) for job in ("chief", "worker") for index in range(len(cluster.get(job, ())))]


def _padded_length(count: int) -> int:
    """Rounds a length up to one of four between two powers of two, since a collective is traced for each length."""
    step = 1 << max(count.bit_length() - 3, 0)
    return max(math.ceil(count / step) * step, _MIN_MESSAGE_LENGTH)
