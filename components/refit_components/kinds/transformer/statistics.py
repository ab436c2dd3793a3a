"""A translation's metrics, from statistics that add up over sentences."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from refit_models.metrics.resampling import Metric, Totals
from refit_models.transformer.config import BleuTokenizer
from refit_models.transformer.scores import Scorer
from refit_models.transformer.text.spans import preserved_spans


def sentence_statistics(
    scorer: Scorer, sources: Sequence[str], translations: Sequence[str], references: Sequence[Sequence[str]]
) -> dict[str, np.ndarray]:
    texts = (tf.constant(side, tf.string) for side in (sources, translations, references[0]))
    return {"counts": scorer.statistics(translations, references), "spans": preserved_spans(*texts).numpy()}


def translation_metrics(tokenizer: BleuTokenizer) -> list[Metric]:
    scores = [
        Metric(name, True, functools.partial(_score, name, tokenizer)) for name in ("bleu", "bleu_uncased", "chrf")
    ]
    return [*scores, Metric("preserved", True, _preserved)]


def _score(name: str, tokenizer: BleuTokenizer, totals: Totals) -> np.ndarray:
    sacrebleu = Scorer(tokenizer)
    return np.array([sacrebleu.score(name, sample) for sample in totals["counts"]])


def _preserved(totals: Totals) -> np.ndarray:
    """1 where there is nothing to preserve."""
    kept, wanted = totals["spans"].T
    return np.where(wanted > 0, kept / wanted, 1.0)
