"""How slots are stored in transformed examples: a list column for each, named for the slot's index."""

from typing import Any

import numpy as np
import pyarrow as pa

from refit_components.data.values.cells import firsts, joined, lengths
from refit_models.slots import SlotLayout, SlotRows, SlotTensors, SparseRows


def ids_column(index: int) -> str:
    return f"refit_slot_{index}_ids"


def values_column(index: int) -> str:
    return f"refit_slot_{index}_values"


def stored_tensors(slots: SlotTensors, name: str, index: int) -> dict[str, Any]:
    """Those of one slot, by the names of their columns."""
    if name in slots.sparse_floats:
        return dict(zip((ids_column(index), values_column(index)), slots.sparse_floats[name], strict=True))
    if name in slots.sparse_ints:
        return {ids_column(index): slots.sparse_ints[name]}
    return {values_column(index): slots.dense[name]}


def slot_rows(table: pa.Table, layout: SlotLayout) -> SlotRows:
    def sparse(index: int) -> SparseRows:
        ids = joined(table[ids_column(index)])
        weighted = index < first_int
        return SparseRows(
            np.concatenate([[0], np.cumsum(lengths(ids), dtype=np.int64)]),
            ids.flatten().to_numpy().astype(np.int32),
            joined(table[values_column(index)]).flatten().to_numpy().copy() if weighted else None,
        )

    first_float, first_int = len(layout.dense), len(layout.dense) + len(layout.sparse_floats)
    dense = np.empty((len(table), first_float), np.float32)
    for index in range(first_float):
        dense[:, index] = firsts(joined(table[values_column(index)])).to_numpy(False)
    floats, ints = range(first_float, first_int), range(first_int, len(layout.names))
    return SlotRows(layout, dense, tuple(map(sparse, floats)), tuple(map(sparse, ints)))
