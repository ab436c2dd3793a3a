"""The translator's part in the checks of new data: how well each row's target suits the model's own translation."""

from __future__ import annotations

import re
from typing import cast

import numpy as np
import pyarrow as pa

from refit_components.kinds.transformer.config import TranslationConfig
from refit_components.kinds.transformer.predict import generated
from refit_components.stored_model import StoredModel
from refit_components.validation.agreement import Matching

# In scripts that are written without spaces, each character counts as a word.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|\w+")


def matching(model: StoredModel, rows: pa.Table) -> Matching:
    """Scores each target against a translation by the Dice coefficient of their words, 2·|A ∩ B| / (|A| + |B|)."""
    config = cast(TranslationConfig, model.config)
    sources, targets = (rows[name].fill_null("").to_pylist() for name in (config.source, config.target))
    said, wanted = (
        [set(_WORD.findall(sentence.lower())) for sentence in side] for side in (generated(model, sources), targets)
    )

    def scores(others: np.ndarray) -> np.ndarray:
        pairs = zip(said, map(wanted.__getitem__, others), strict=True)
        return np.array([2 * len(one & other) / max(len(one) + len(other), 1) for one, other in pairs])

    # Targets in another language share few words with any of the translations.
    vocabulary: set[str] = set().union(*said)
    known = sum(len(words & vocabulary) for words in wanted) / max(sum(map(len, wanted)), 1)
    return Matching(np.array(targets, object), scores, known={config.target: known})
