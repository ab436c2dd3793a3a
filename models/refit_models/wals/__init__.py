"""Recommenders by weighted alternating least squares (Hu, Koren and Volinsky 2008)."""

from refit_models.lazy import lazy_exports

__all__ = ["WALS", "Factors", "load_factors"]
__getattr__ = lazy_exports(__name__, WALS="solver", Factors="factors", load_factors="factors")
