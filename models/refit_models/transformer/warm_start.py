"""Whether training can start from an earlier model's weights and vocabulary."""

from refit_models.transformer.config import TransformerConfig
from refit_models.transformer.translator import Translator
from refit_models.transformer.vocabulary import UNKNOWN

_SHAPING = ("vocabulary_size", "width", "heads", "filter", "encoder_layers", "decoder_layers", "tied_softmax")
_MOST_UNSPELLED = 0.01  # the share of sentences that may hold a character which the vocabulary lacks
_CHECKED = 20_000  # sentences


def obstacle(parent: Translator, config: TransformerConfig, sentences: list[str]) -> str | None:
    """Why `parent` does not suit today's settings and text, or None if it does."""
    for key in _SHAPING:
        if (before := getattr(parent.model.config, key)) != (now := getattr(config, key)):
            return f"`{key}` was {before} and is now {now}"
    encoded = parent.vocabulary.encode(sentences[:: 1 + len(sentences) // _CHECKED])
    unspelled = sum(UNKNOWN in ids for ids in encoded) / max(1, len(encoded))
    # Partial coverage leaves characters out by design: allow for sentences of 100.
    if unspelled > _MOST_UNSPELLED + 100 * (1 - config.character_coverage):
        return f"the earlier vocabulary lacks characters of {unspelled:.0%} of today's sentences"
    return None
