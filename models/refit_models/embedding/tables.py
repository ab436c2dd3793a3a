"""Embedding tables for a user's own network: the lookups of `nn`, and a recommender's factors as tables.

The package exports the lookups from here, so that importing it does not import TensorFlow.
"""

import json
from pathlib import Path

import numpy as np

from refit_models.nn.distributed_lookup import TPULookup
from refit_models.nn.lookup import SparseLookup
from refit_models.nn.tables import EmbeddingConfigSpec, Table, TableOptimizer
from refit_models.wals.factors import load_factors

__all__ = ["SparseLookup", "TPULookup", "export_factors"]


def export_factors(
    saved_model: str | Path, folder: str | Path, optimizer: TableOptimizer | str = "adagrad"
) -> EmbeddingConfigSpec:
    """Writes a `wals` version's factors as two tables, named for its columns, and returns their spec.

    `folder` gets `embedding_spec.json`, the checkpoint `tables`, and `ids.json` with each table's raw ids in row
    order. One more row, of zeros, is for unseen ids.
    """
    sides = load_factors(saved_model)
    tables = {
        side.name: Table(
            name=side.name, vocabulary_size=len(side.ids) + 1, dimension=side.vectors.shape[1], initializer="zeros"
        )
        for side in sides
    }
    spec = EmbeddingConfigSpec(tables, optimizer)
    lookup = SparseLookup(spec)
    lookup.write({tables[side.name].table_name: np.pad(side.vectors, [(0, 1), (0, 0)]) for side in sides})
    lookup.save(Path(folder, "tables"))
    Path(folder, "ids.json").write_text(json.dumps({side.name: list(side.ids) for side in sides}))
    Path(folder, "embedding_spec.json").write_text(spec.model_dump_json(indent=1), "utf-8")
    return spec
