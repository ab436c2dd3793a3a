"""A wide-and-deep network over embedding tables (Cheng et al. 2016), which trains on a CPU, a GPU or a TPU.

The wide part has a weight for each id. The deep part is a dense network over each column's vector and the numbers.

    config          the settings
    model           the architecture and its arrays, as they are stored
    network         from slots to raw scores
    initialization  the model before its first step: new, or from a parent or a recommender's factors
    main_effects    the wide part of a regression, by ridge regression
    steps           the graphs that train, sample and validate it
    training        `train`, which puts these together
    export          the graph that is served
    importance      permutation importances
    tables          embedding tables for a user's own network

It is built on `nn`. Of the other kinds it imports only the stored factors of `wals`.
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
