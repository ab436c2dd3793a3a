"""Embedding tables that train on CPU, GPU or TPU, and a wide-and-deep model over them."""

from typing import TYPE_CHECKING

from refit_models.lazy import lazy_exports

if TYPE_CHECKING:
    from refit_models.embedding.spec import EmbeddingConfigSpec, Feature, Table, TableOptimizer

__all__ = ["EmbeddingConfigSpec", "Feature", "Table", "TableOptimizer"]
__getattr__ = lazy_exports(__name__, EmbeddingConfigSpec="spec", Feature="spec", Table="spec", TableOptimizer="spec")
