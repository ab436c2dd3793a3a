"""Translation with a Transformer, from parallel text to a SavedModel that takes and returns strings.

Each of these may import only what is listed before it:

    config.py   the settings
    scores.py   BLEU and chrF
    text/       sentences, and the spans that a translation must copy
    data/       the vocabulary, the tokenized corpus and its batches
    network/    the layers and the model
    inference/  beam search, the graph that is served, and `Translator`
    pretrained/ T5 and Marian models as a `Translator`
    training/   from parallel text to a trained `Translator`

Of the other kinds it imports only the embedding tables and the choice of an accelerator.
"""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from refit_models.transformer.config import TransformerConfig
    from refit_models.transformer.scores import Scorer
    from refit_models.transformer.training.train import train
    from refit_models.transformer.translator import Translator

__all__ = ["Scorer", "TransformerConfig", "Translator", "train"]
__getattr__, _, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "config": ["TransformerConfig"],
        "scores": ["Scorer"],
        "training.train": ["train"],
        "translator": ["Translator"],
    },
)
