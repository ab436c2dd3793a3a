"""Whether training can start from an earlier model's weights and vocabulary."""

from refit_models.transformer.config import TransformerConfig
from refit_models.transformer.data.vocabulary import UNKNOWN
from refit_models.transformer.inference.translator import Translator

_SHAPE_SETTINGS = ("vocabulary_size", "width", "heads", "filter", "encoder_layers", "decoder_layers", "tied_softmax")
_MAX_UNKNOWN_SHARE = 0.01  # the share of sentences that may hold a character which the vocabulary lacks
_CHECKED = 20_000  # sentences


def cold_reason(parent: Translator, config: TransformerConfig, sentences: list[str]) -> str | None:
    """Why `parent` does not suit today's settings and text, or None if it does."""
    for key in _SHAPE_SETTINGS:
        if (before := getattr(parent.model.config, key)) != (now := getattr(config, key)):
            return f"`{key}` was {before} and is now {now}"
    stride = 1 + len(sentences) // _CHECKED
    encoded = parent.vocabulary.encode(sentences[::stride])
    unknown_share = sum(UNKNOWN in ids for ids in encoded) / max(1, len(encoded))
    # Partial coverage leaves characters out by design: allow for sentences of 100.
    if unknown_share > _MAX_UNKNOWN_SHARE + 100 * (1 - config.character_coverage):
        return f"the earlier vocabulary lacks characters of {unknown_share:.0%} of today's sentences"
    return None
