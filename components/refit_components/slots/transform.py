"""Writes the slot graph as a tf.Transform graph, and applies that graph to files of examples."""

from __future__ import annotations

import functools
import threading
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft

from refit_components.compat.tft import write_graph
from refit_components.data.examples import ExampleSet, read_examples, typed
from refit_components.data.spec import KEY, RECENCY
from refit_components.data.splits.hashing import hash_keys
from refit_components.data.values.cells import as_lists
from refit_components.runtime.storage import local_copy
from refit_components.slots.graph import SlotGraph
from refit_components.slots.inputs import from_arrow, input_names, input_specs
from refit_components.slots.plan import SlotPlan, Vocabularies
from refit_components.slots.stored import ids_column, values_column

_LOADING = threading.Lock()


def write_transform_graph(plan: SlotPlan, vocabularies: Vocabularies, folder: str) -> None:
    """Its inputs are those of the signature `from_columns`; its outputs are named as the transformed examples'."""
    names = input_names(plan.features)

    def preprocessing_fn(inputs: Mapping[str, tf.Tensor]) -> dict[str, Any]:
        graph = tft.make_and_track_object(lambda: SlotGraph(plan, vocabularies, Path(folder, "refit")), name="slots")
        slots = graph({column: inputs[name] for column, name in names.items()}, rows=None)
        outputs = {}
        for index, name in enumerate(plan.layout.names):
            if name in slots.sparse_floats:
                outputs[ids_column(index)], outputs[values_column(index)] = slots.sparse_floats[name]
            elif name in slots.sparse_ints:
                outputs[ids_column(index)] = slots.sparse_ints[name]
            else:
                outputs[values_column(index)] = slots.dense[name]
        return outputs

    write_graph(preprocessing_fn, input_specs(plan.features), folder)


@dataclass(frozen=True)
class FileTransformer:
    plan: SlotPlan
    carried: tuple[str, ...]
    graph_folder: str
    output: ExampleSet
    _token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self, source: tuple[str, str]) -> None:
        split, path = source
        features = self.plan.features
        columns = list(
            {column.name: column for column in [*features, *map(self.plan.table.__getitem__, self.carried)]}.values()
        )
        name, origin = Path(path).name.partition(".")[0], Path(path).parent.name.removeprefix("Split-")
        with self.output.writer(split, name if origin == split else f"{origin}-{name}") as write:
            for stored in read_examples(path, [*(column.name for column in columns), KEY, RECENCY]):
                table = typed(stored, columns)
                result = {name: table[name] for name in self.carried}
                result |= {name: stored[name] for name in (KEY, RECENCY) if name in stored.column_names}
                if KEY not in result:
                    result[KEY] = hash_keys(table, features or columns[:1]).view(np.int64)
                if features:
                    with _LOADING:
                        graph = _loaded(self.graph_folder, self._token).module
                    outputs = graph.transform_fn(from_arrow(table, features))
                    result |= {name: _as_arrow(outputs[name], len(table)) for name in sorted(outputs)}
                write(pa.table(result))


class _Graph:
    """tf.Transform's own layer would spend time by the square of the columns on every batch, to see which are given."""

    def __init__(self, folder: str) -> None:
        self.module = tf.saved_model.load(tft.TFTransformOutput(str(local_copy(folder, self))).transform_savedmodel_dir)


@functools.lru_cache(maxsize=1)
def _loaded(folder: str, _token: str) -> _Graph:
    """Once for each worker process. The token tells apart two graphs that had one path."""
    return _Graph(folder)


def _as_arrow(tensor: Any, rows: int) -> pa.Array:
    if isinstance(tensor, tf.SparseTensor):
        return as_lists(pa.array(tensor.values.numpy()), np.bincount(tensor.indices.numpy()[:, 0], minlength=rows))
    return pa.array(tensor.numpy(), from_pandas=True)
