"""A failure here means that sacreBLEU changed a private name. Adapt `refit_models/compat/sacrebleu.py`."""

import numpy as np
import pytest
from sacrebleu.metrics import BLEU, CHRF

from refit_models.core.compat.sacrebleu import score_from_statistics, sentence_statistics, signature

TRANSLATIONS = ["the cat sat on the mat", "a dog ran in the park"]
REFERENCES = [["the cat sat on a mat", "a dog ran in the garden"], ["a cat is on the mat", "the dog ran"]]


@pytest.mark.parametrize(("metric", "counts"), [(BLEU, 10), (CHRF, 18)])
def test_extract_corpus_statistics_still_gives_the_counts_that_scorer_has_columns_for(metric, counts):
    assert np.shape(sentence_statistics(metric(), TRANSLATIONS, REFERENCES)) == (2, counts)


@pytest.mark.parametrize("metric", [BLEU, CHRF])
def test_compute_score_from_stats_still_gives_the_corpus_score(metric):
    totals = np.sum(sentence_statistics(metric(), TRANSLATIONS, REFERENCES), axis=0).tolist()
    assert score_from_statistics(metric(), totals) == metric().corpus_score(TRANSLATIONS, REFERENCES).score


@pytest.mark.parametrize("metric", [BLEU, CHRF])
def test_num_refs_is_still_all_that_a_signature_takes_from_scoring(metric):
    used = metric()
    used.corpus_score(TRANSLATIONS, REFERENCES)
    assert signature(metric(), references=2) == str(used.get_signature())
