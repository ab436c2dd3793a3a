"""An ensemble as plain TensorFlow ops."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.gbdt.export.encoding import CodeTensors
from refit_models.gbdt.export.traversal import choose_traversal
from refit_models.gbdt.model.ensemble import Ensemble
from refit_models.slots import SlotTensors

_CELLS = 2**17  # (row, tree) pairs at once; their temporaries stay in the cache
_CODES_AT_ONCE = 2**22


class EnsembleModule(tf.Module):
    """Maps the ensemble's `used_slots` to float32 raw scores [rows, outputs], as `Ensemble.predict_raw` does."""

    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__()
        self._ensemble = lambda: ensemble  # hidden from tf.Module, which would wrap and track its containers

    def __call__(self, slots: SlotTensors) -> Any:
        """Sums in float64 and rounds once, as the Python predictor does."""
        forest, bias = self._ensemble().forest, self._ensemble().bias

        def add_up(values: Any) -> Any:
            values = tf.cast(values, tf.float64)
            if forest.values.shape[1] == len(bias):
                sums = tf.reduce_sum(values, 0)
            else:
                sums = tf.transpose(tf.math.unsorted_segment_sum(values[..., 0], forest.outputs, len(bias)))
            return tf.cast(sums + bias.astype(np.float64), tf.float32)

        return self._from_leaves(slots, forest.values, add_up, bias)

    def leaf_indices(self, slots: SlotTensors) -> Any:
        """Int32 [rows, trees], as `Ensemble.leaf_indices` gives them."""
        forest = self._ensemble().forest
        indices = np.arange(len(forest.children), dtype=np.int32) - forest.roots[forest.tree_of_node]
        return self._from_leaves(slots, indices, tf.transpose, np.zeros_like(forest.roots))

    def _from_leaves(
        self, slots: SlotTensors, by_node: np.ndarray, combine: Callable[[Any], Any], without_trees: np.ndarray
    ) -> Any:
        """Applies `combine` to the entries [trees, rows, ...] of `by_node` at the leaves, a few rows at a time.

        `without_trees` has the form of a row's result, and is the result if there are no trees.
        """
        ensemble = self._ensemble()
        if not len(ensemble.forest):
            return tf.tile(without_trees[None], [slots.rows, 1])
        codes = CodeTensors(ensemble, slots)
        traversal = choose_traversal(ensemble, codes.column_of_feature)
        entries = tf.constant(by_node[traversal.nodes])
        cells_per_row = len(ensemble.forest) * by_node[0].size
        size = max(1, min(_CELLS // cells_per_row, _CODES_AT_ONCE // len(ensemble.features)))  # rows in a chunk
        chunks = tf.maximum((slots.rows + size - 1) // size, 1)  # rounded up
        shape = [None, len(without_trees)]

        def step(chunk: Any, results: Any) -> tuple[Any, Any]:
            leaves = traversal(codes.of_rows(chunk * size, tf.minimum((chunk + 1) * size, slots.rows)))
            return chunk + 1, results.write(chunk, combine(tf.gather(entries, leaves)))

        results = tf.TensorArray(without_trees.dtype, chunks, infer_shape=False, element_shape=shape)
        _, results = tf.while_loop(lambda chunk, _: chunk < chunks, step, (0, results), parallel_iterations=4)
        return tf.ensure_shape(results.concat(), shape)
