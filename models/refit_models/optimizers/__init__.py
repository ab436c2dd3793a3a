"""Keras 3 optimizers whose iterates are samples from a posterior.

`sgld` and `variational_sgd` hold one each, and `sampler` their base class. A `.keras` file records an optimizer's
module, so those two keep their paths. It may import only `core`.
"""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from refit_models.optimizers.sgld import SGLD
    from refit_models.optimizers.variational_sgd import VariationalSGD

__all__ = ["SGLD", "VariationalSGD"]
__getattr__, _, _ = lazy_loader.attach(__name__, submod_attrs={"sgld": ["SGLD"], "variational_sgd": ["VariationalSGD"]})
