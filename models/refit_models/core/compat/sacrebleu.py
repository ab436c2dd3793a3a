"""The private parts of sacreBLEU that Refit uses. sacreBLEU's own paired tests resample with the same methods."""

from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics.base import Metric


def sentence_statistics(metric: Metric, translations: Sequence[str], references: Sequence[Sequence[str]]) -> Any:
    """For each sentence, a list of the counts that `metric` adds up over a corpus."""
    return metric._extract_corpus_statistics(translations, references)


def score_from_statistics(metric: Metric, totals: list[int]) -> float:
    """The corpus score, given the sum of its sentences' counts."""
    return metric._compute_score_from_stats(totals).score


def signature(metric: Metric, references: int) -> str:
    """The metric's signature. It needs the number of references, which sacreBLEU notes only while it scores."""
    metric.num_refs = references
    return str(metric.get_signature())
