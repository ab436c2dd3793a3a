"""Embedding tables that train on CPU, GPU or TPU, and a wide-and-deep model over them.

Each of these may import only what is listed before it:

    tables/        the tables' spec, and their lookup on each kind of hardware
    config.py      the learner's settings
    network/       the network's inputs and forward pass, and the stored model
    export.py      the graph that is served
    importance.py  permutation importances
    training/      from rows to a trained model
    descent.py     a released import path

Of the other kinds it imports only the recommender's stored factors.
"""

from typing import TYPE_CHECKING

import lazy_loader

from refit_models.nn.tables import EmbeddingConfigSpec, Feature, Table, TableOptimizer

if TYPE_CHECKING:
    from refit_models.embedding.config import EmbeddingConfig
    from refit_models.embedding.export import EmbeddingModule
    from refit_models.embedding.model import EmbeddingModel
    from refit_models.embedding.tables import SparseLookup, TPULookup, export_factors
    from refit_models.embedding.training import train

__all__ = [
    "EmbeddingConfig",
    "EmbeddingConfigSpec",
    "EmbeddingModel",
    "EmbeddingModule",
    "Feature",
    "SparseLookup",
    "TPULookup",
    "Table",
    "TableOptimizer",
    "export_factors",
    "train",
]
__getattr__, _, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "config": ["EmbeddingConfig"],
        "export": ["EmbeddingModule"],
        "model": ["EmbeddingModel"],
        "tables": ["SparseLookup", "TPULookup", "export_factors"],
        "training": ["train"],
    },
)
