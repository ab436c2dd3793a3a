"""The step that several workers share gives each of them the sum of all their gradients."""

import numpy as np
import pytest
import tensorflow as tf

from refit_models.nn.data_parallel import DataParallelStep
from tests.scale.threads import in_group


@pytest.mark.parametrize("same_rows", [True, False])
def test_every_worker_applies_the_summed_dense_and_sparse_gradients(same_rows):
    def rows_of(rank):
        return [[0, 3], [1]] if same_rows else [[rank, 3], [1] * (rank + 1)]

    def work(group):
        table, kernel = tf.Variable(tf.zeros([4, 2])), tf.Variable(tf.zeros([3]))

        def gradients(rows, value):
            return value, [tf.IndexedSlices(tf.fill([tf.size(rows), 2], value), rows), tf.fill([3], value)]

        def apply(summed, rate):
            for variable, gradient in zip([table, kernel], summed, strict=True):
                variable.assign_add(rate * tf.convert_to_tensor(gradient))

        signature = tf.TensorSpec([None], tf.int32), tf.TensorSpec([])
        step = DataParallelStep(
            group, [table, kernel], gradients, apply, signature, scalars=1, same_rows=same_rows, autograph=False
        )
        losses = [step((np.array(rows, np.int32), group.rank + 1.0), 0.5)[0] for rows in rows_of(group.rank)]
        return losses, table.numpy(), kernel.numpy()

    expected = np.zeros((4, 2))
    for rank in 0, 1:
        np.add.at(expected, np.concatenate(rows_of(rank)), 0.5 * (rank + 1))
    for found in in_group(2, work):
        np.testing.assert_equal(found, ([3, 3], expected, [3, 3, 3]))
