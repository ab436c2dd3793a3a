"""A group whose collectives are those of `MultiWorkerMirroredStrategy`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.group import ALONE, Group

_FEWEST, _MOST = 256, 1 << 22  # elements in one message


class MirroredGroup(Group):
    """The workers that `TF_CONFIG` lists. Build it before TensorFlow runs any op; it waits for all the others."""

    def __init__(self) -> None:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        self._strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
        tasks = _tasks(resolver)
        self.index, self.size = tasks.index((resolver.task_type, resolver.task_id)), len(tasks)
        self._collective = functools.cache(self._trace)

    def sum(self, array: np.ndarray) -> np.ndarray:
        return self._exchange("sum", np.ravel(array))[0].reshape(np.shape(array))

    def gather(self, array: np.ndarray) -> list[np.ndarray]:
        lengths = self.sum((np.arange(self.size) == self.index) * np.int64(len(array)))
        row_bytes = array.itemsize * int(np.prod(array.shape[1:]))
        words = np.zeros(-(-lengths.max() * row_bytes // 8), np.int64)
        words.view(np.uint8)[: array.nbytes] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return [
            part.view(np.uint8)[: length * row_bytes].view(array.dtype).reshape(length, *array.shape[1:])
            for part, length in zip(self._exchange("gather", words), lengths, strict=True)
        ]

    def _exchange(self, operation: str, values: np.ndarray) -> np.ndarray:
        """A line for the sum, or one for each worker."""
        result = np.empty((1 if operation == "sum" else self.size, len(values)), values.dtype)
        for start in range(0, len(values), _MOST):
            part = values[start : start + _MOST]
            message = np.zeros(_message_length(len(part)), values.dtype)
            message[: len(part)] = part
            answer = self._collective(operation, message.dtype, len(message))(message)
            result[:, start : start + _MOST] = answer.numpy()[:, : len(part)]
        return result

    def _trace(self, operation: str, dtype: np.dtype, length: int) -> Any:
        def step(message: tf.Tensor) -> tf.Tensor:
            context = tf.distribute.get_replica_context()
            # With several GPUs a worker has several replicas, and the first speaks for it.
            first = tf.cast(context.replica_id_in_sync_group % replicas == 0, message.dtype)
            line = tf.identity(message * first)[None]
            return context.all_reduce("SUM", line) if operation == "sum" else context.all_gather(line, 0)[::replicas]

        def run(message: tf.Tensor) -> tf.Tensor:
            return self._strategy.experimental_local_results(self._strategy.run(step, (message,)))[0]

        replicas = self._strategy.num_replicas_in_sync // self.size
        return tf.function(run, autograph=False).get_concrete_function(tf.TensorSpec([length], dtype))


@functools.cache
def this_group() -> Group:
    """The group that `TF_CONFIG` makes this process a part of."""
    return MirroredGroup() if len(_tasks(tf.distribute.cluster_resolver.TFConfigClusterResolver())) > 1 else ALONE


def _tasks(resolver: Any) -> list[tuple[str, int]]:
    cluster = resolver.cluster_spec().as_dict()
    return [(job, index) for job in ("chief", "worker") for index in range(len(cluster.get(job, ())))]


def _message_length(count: int) -> int:
    """A collective is traced for one length, so lengths are rounded up to four in each octave."""
    step = 1 << max(count.bit_length() - 3, 0)
    return max(-(-count // step) * step, _FEWEST)
