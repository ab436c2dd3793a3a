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

from refit_models.lazy import lazy_exports

if TYPE_CHECKING:
    from refit_models.embedding.config import EmbeddingConfig
    from refit_models.embedding.export import EmbeddingModule
    from refit_models.embedding.network.model import EmbeddingModel
    from refit_models.embedding.tables.factors import export_factors
    from refit_models.embedding.tables.lookup import SparseLookup
    from refit_models.embedding.tables.spec import EmbeddingConfigSpec, Feature, Table, TableOptimizer
    from refit_models.embedding.tables.tpu_lookup import TPULookup
    from refit_models.embedding.training.train import train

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
__getattr__ = lazy_exports(
    __name__,
    EmbeddingConfig="config",
    EmbeddingConfigSpec="tables.spec",
    EmbeddingModel="network.model",
    EmbeddingModule="export",
    Feature="tables.spec",
    SparseLookup="tables.lookup",
    TPULookup="tables.tpu_lookup",
    Table="tables.spec",
    TableOptimizer="tables.spec",
    export_factors="tables.factors",
    train="training.train",
)
