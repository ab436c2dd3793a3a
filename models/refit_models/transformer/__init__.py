"""Translation with a Transformer, from parallel text to a SavedModel that takes and returns strings."""

from typing import TYPE_CHECKING

from refit_models.lazy import lazy_exports

if TYPE_CHECKING:
    from refit_models.transformer.config import TransformerConfig
    from refit_models.transformer.scores import Scorer
    from refit_models.transformer.training import train
    from refit_models.transformer.translator import Translator

__all__ = ["Scorer", "TransformerConfig", "Translator", "train"]
__getattr__ = lazy_exports(
    __name__, Scorer="scores", TransformerConfig="config", Translator="translator", train="training"
)
