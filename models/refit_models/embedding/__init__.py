"""Embedding tables that train on CPU, GPU or TPU, and a wide-and-deep model over them."""

from typing import TYPE_CHECKING

from refit_models.lazy import lazy_exports

if TYPE_CHECKING:
    from refit_models.embedding.config import EmbeddingConfig
    from refit_models.embedding.export import EmbeddingModule
    from refit_models.embedding.factors import export_factors
    from refit_models.embedding.lookup import SparseLookup
    from refit_models.embedding.model import EmbeddingModel
    from refit_models.embedding.spec import EmbeddingConfigSpec, Feature, Table, TableOptimizer
    from refit_models.embedding.tpu_lookup import TPULookup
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
__getattr__ = lazy_exports(
    __name__,
    EmbeddingConfig="config",
    EmbeddingConfigSpec="spec",
    EmbeddingModel="model",
    EmbeddingModule="export",
    Feature="spec",
    SparseLookup="lookup",
    TPULookup="tpu_lookup",
    Table="spec",
    TableOptimizer="spec",
    export_factors="factors",
    train="training",
)
