"""BLEU and chrF from sacreBLEU's statistics for each sentence, which add up over any cut of a corpus."""

import re
from collections.abc import Sequence

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from refit_models.core.compat.sacrebleu import score_from_statistics, sentence_statistics, signature
from refit_models.core.errors import InputError
from refit_models.transformer.config import BleuTokenizer, TransformerConfig

# BLEU has two lengths, then matches and totals for 4 orders; chrF has three counts for each of 6 orders.
_COLUMNS = {"bleu": slice(0, 10), "bleu_uncased": slice(10, 20), "chrf": slice(20, 38)}

_HAN = re.compile("[\u3400-\u9fff]")
_OTHER_SPACELESS = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff]")  # Thai to Burmese, Khmer, and kana


def tokenizer_for(config: TransformerConfig, references: Sequence[str]) -> BleuTokenizer:
    """Returns the BLEU tokenizer that is set, or else one that finds words in the references' script."""
    if "bleu_tokenizer" in config.model_fields_set:
        return config.bleu_tokenizer
    text = "".join(references)
    han, other = (len(script.findall(text)) for script in (_HAN, _OTHER_SPACELESS))
    # A Han character says as much as several letters, and such text often quotes Latin names.
    if 4 * (han + other) <= sum(map(str.isalpha, text)):
        return config.bleu_tokenizer
    return "char" if 10 * other > han else "zh"


class Scorer:
    """Scores raw, detokenized text with sacreBLEU's defaults."""

    def __init__(self, tokenizer: BleuTokenizer = "13a") -> None:
        self._metrics = {
            "bleu": BLEU(tokenize=tokenizer, force=True),
            "bleu_uncased": BLEU(tokenize=tokenizer, force=True, lowercase=True),
            "chrf": CHRF(),
        }

    def statistics(self, translations: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
        """Returns sacreBLEU's counts, [sentences, 38].

        `references` has one list of sentences for each reference file.
        """
        if not references or any(isinstance(each, str) or len(each) != len(translations) for each in references):
            raise InputError(
                f"Give `references` as a list with one entry for each reference set, of {len(translations)} sentences."
            )
        counts = np.zeros((len(translations), _COLUMNS["chrf"].stop), np.int64)
        if len(translations):
            for name, metric in self._metrics.items():
                counts[:, _COLUMNS[name]] = sentence_statistics(metric, translations, references)
        return counts

    def score(self, name: str, totals: np.ndarray) -> float:
        """Returns `bleu`, `bleu_uncased` or `chrf`, from 0 to 100, given the sum of a corpus's statistics."""
        return score_from_statistics(self._metrics[name], totals[_COLUMNS[name]].astype(int).tolist())

    def scores(self, totals: np.ndarray) -> dict[str, float]:
        """Returns all three scores by name."""
        return {name: self.score(name, totals) for name in self._metrics}

    def signatures(self, references: int) -> dict[str, str]:
        """Returns, for each score, sacreBLEU's record of how to reproduce it."""
        return {name: signature(metric, references) for name, metric in self._metrics.items()}
