"""Gradient-boosted trees on dense and sparse slots."""

from refit_models.lazy import lazy_exports

__all__ = ["Ensemble", "TreeConfig", "fit"]
__getattr__ = lazy_exports(__name__, Ensemble="ensemble", TreeConfig="config", fit="boosting")
