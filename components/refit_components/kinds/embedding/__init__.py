"""The kind `embedding`: a wide-and-deep network over embedding tables.

It may import `refit_models.embedding` and `kinds.tabular`, and never another kind.
"""

from refit_components.kinds.embedding.config import EmbeddingKindConfig
from refit_components.kinds.tabular import tabular_kind

KIND = tabular_kind(EmbeddingKindConfig, "refit_components.trainers.embedding.run_fn")
