"""Refit's TFX components. They are imported on first use, because importing TFX takes seconds.

It may import `refit_models`.
"""

import lazy_loader

__all__ = ["Evaluator", "ExampleGen", "Slots"]
__getattr__, _, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "components.evaluator": ["Evaluator"],
        "components.example_gen": ["ExampleGen"],
        "components.slots": ["Slots"],
    },
)
