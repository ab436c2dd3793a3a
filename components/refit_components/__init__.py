"""Refit's TFX components. They are imported on first use, because importing TFX takes seconds.

It may import `refit_models`.
"""

from refit_models.lazy import lazy_exports

__all__ = ["Evaluator", "ExampleGen", "Slots"]
__getattr__ = lazy_exports(
    __name__, ExampleGen="components.example_gen", Slots="features.component", Evaluator="components.evaluator"
)
