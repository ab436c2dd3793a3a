"""Gradient-boosted trees on dense and sparse slots."""

from refit_models.lazy import lazy_exports

__all__ = [
    "BoostedTreesClassifier",
    "BoostedTreesRegressor",
    "Ensemble",
    "TreeConfig",
    "contributions",
    "fit",
    "renumber",
]
__getattr__ = lazy_exports(
    __name__,
    BoostedTreesClassifier="estimators",
    BoostedTreesRegressor="estimators",
    Ensemble="ensemble",
    TreeConfig="config",
    contributions="explaining",
    fit="boosting",
    renumber="continuing",
)
