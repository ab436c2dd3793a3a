"""The kind `keras`: a model that the user's function builds.

It may import `refit_models.keras_model` and `kinds.tabular`, and never another kind.
"""

from refit_components.kinds.keras.config import KerasKindConfig
from refit_components.kinds.tabular import tabular_kind

KIND = tabular_kind(KerasKindConfig, "refit_components.trainers.keras.run_fn")
