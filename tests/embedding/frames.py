"""Data frames as slots, without a pipeline."""

import numpy as np
import pandas as pd

from refit_models import embedding
from refit_models.slots import LabelledRows, SlotLayout, SlotRows, SparseRows, SparseSlot


class Slotter:
    """Numbers are dense or, with gaps, sparse floats. Text is a category, a list a list, a dict a weighted list."""

    def __init__(self, frame, label, classes=0):
        self.label, self.classes, self.vocabularies = label, classes, {}
        dense, floats, ints = [], [], []
        for name in sorted(frame.columns.drop(label)):
            column = frame[name]
            if column.dtype != object:
                floats.append(SparseSlot(name=name)) if column.isna().any() else dense.append(name)
                continue
            self.vocabularies[name] = sorted({value for cell in column for value in _entries(cell)})
            kind = type(column.dropna().iloc[0])
            slot = SparseSlot(name=name, size=len(self.vocabularies[name]) + 1, multivalued=kind is not str)
            (floats if kind is dict else ints).append(slot)
        self.layout = SlotLayout(dense=dense, sparse_floats=floats, sparse_ints=ints)

    def __call__(self, frame):
        floats = tuple(self._sparse(frame[slot.name], weighted=True) for slot in self.layout.sparse_floats)
        ints = tuple(self._sparse(frame[slot.name], weighted=False) for slot in self.layout.sparse_ints)
        slots = SlotRows(self.layout, frame[list(self.layout.dense)].to_numpy(np.float32), floats, ints)
        return LabelledRows(slots, frame[self.label].to_numpy(np.int32 if self.classes else np.float32))

    def _sparse(self, column, weighted):
        if column.name not in self.vocabularies:
            values = column.dropna().to_numpy(np.float32)
            return SparseRows(np.append(0, np.cumsum(column.notna())), np.zeros(len(values), np.int32), values)
        cells = [_entries(cell) for cell in column]
        known = pd.Index(self.vocabularies[column.name])
        ids = known.get_indexer([value for cell in cells for value in cell]) % (len(known) + 1)
        values = (
            np.array([weight for cell in cells if cell for weight in cell.values()], np.float32) if weighted else None
        )
        return SparseRows(np.cumsum([0, *map(len, cells)]), ids.astype(np.int32), values)

    def train(self, frame, validation=None, settings=None, **arguments):
        return embedding.train(
            embedding.EmbeddingConfig(**settings or {}),
            self.layout,
            [self(frame)],
            [] if validation is None else [self(validation)],
            classes=self.classes,
            vocabularies=self.vocabularies,
            **arguments,
        )

    def predict(self, model, frame):
        return embedding.EmbeddingModule(model).predict(self(frame).slots)


def _entries(cell):
    return [cell] if isinstance(cell, str) else cell if isinstance(cell, list | dict) else []
