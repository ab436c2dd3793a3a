"""The kind `saved_model`: a classifier or a regressor that another tool trained. Refit judges and serves it.

- `config`: how to read its output. `outputs`: calls it, and gives its answers as Refit's own models have them.
"""

from refit_components.kinds.saved_model.config import SavedModelConfig
from refit_components.kinds.tabular import tabular_kind

KIND = tabular_kind(SavedModelConfig, run_fn="")
