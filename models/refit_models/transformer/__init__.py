"""Translation with a Transformer, from parallel text to a SavedModel that takes and returns strings.

From the top down:

- `training`: from parallel text to a trained `Translator`.
- `pretrained`: T5 and Marian models as a `Translator`. `pretrained_files`: their files, from a folder or the Hub.
- `ctranslate2_model`, `ctranslate2_client`: write and call a copy that needs no TensorFlow.
- `translator`: `Translator`, the graph that it serves, and how it is stored.
- `beam_search`: decoding, as a graph. `model`: the network. Its layers are in `nn`.
- `batches`: packed batches of a fixed size. `corpus`: tokenized pairs on disk. `vocabulary`: the subwords.
- `text`: how placeholders and white space are kept whole. `text_ops`: the same in a graph. `scores`: BLEU and chrF.
- `config`: the settings.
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
