"""The path by which a TFX pipeline names this kind's `run_fn`."""

from refit_components.kinds.transformer.train import run_fn

__all__ = ["run_fn"]
