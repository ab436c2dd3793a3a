import numpy as np
import pytest

from refit_models.core.errors import InputError
from refit_models.transformer.batches import PackedBatch, epoch
from refit_models.transformer.corpus import Corpus, sample
from refit_models.transformer.vocabulary import END, START, Vocabulary
from tests.transformer import toy


@pytest.fixture(scope="module")
def vocabulary():
    sources, targets = toy.sentences(200, seed=0)
    return Vocabulary.learn(sources + targets, 100)


def unpacked(batches):
    """Each pair's ids, after checking its positions and the decoder's input."""
    for batch in batches:
        for row in map(PackedBatch._make, zip(*batch, strict=True)):
            for number in range(1, row.source_sentences.max() + 1):
                source, target = row.source_sentences == number, row.target_sentences == number
                assert row.source_positions[source].tolist() == list(range(source.sum()))
                assert row.target_positions[target].tolist() == list(range(target.sum()))
                assert row.previous[target].tolist() == [START, *row.target[target][:-1]]
                yield row.source[source].tolist(), row.target[target].tolist()


def test_an_epoch_holds_every_pair_once_in_few_well_filled_shapes(vocabulary, tmp_path, monkeypatch):
    monkeypatch.setattr("refit_models.transformer.batches.WINDOW", 40)
    rng = np.random.default_rng(0)
    lengths = np.clip(rng.lognormal(2.5, 0.5, 5000), 2, 60).astype(int)
    sides = [[" ".join(rng.choice(list(toy.WORDS), n + rng.integers(-1, 2))) for n in lengths] for _ in range(2)]
    corpus = Corpus(toy.as_pairs(*sides), vocabulary, 256, tmp_path)
    batches = list(epoch(corpus, 1024, seed=1))

    assert sorted(unpacked(batches)) == sorted(zip(*map(vocabulary.encode, sides), strict=True))
    assert {batch.target.shape for batch in batches} == {(32, 32), (16, 64)}
    assert np.mean([np.mean(batch.target > 0) for batch in batches]) > 0.88
    np.testing.assert_array_equal(next(epoch(corpus, 1024, seed=1)), batches[0])
    assert not np.array_equal(next(epoch(corpus, 1024, seed=2)), batches[0])


def test_blank_and_long_pairs_are_left_out_and_nothing_shifts(vocabulary, tmp_path):
    sources = ["one", "", "two", None, "\x01", "three " * 9, "four\tfive"]
    targets = ["Eins", "zwei", " \u00a0", "drei", "vier", "drei", "vier\u2028Fünf"]
    corpus = Corpus(toy.as_pairs(sources, targets, rows=2), vocabulary, 8, tmp_path)
    kept = {tuple(map(vocabulary.processor.decode, pair)) for pair in unpacked(epoch(corpus, 64, seed=0))}
    assert kept == {("one", "Eins"), ("four five", "vier\u2028Fünf")}
    assert (corpus.blank, corpus.too_long, np.count_nonzero(corpus.tokens == END)) == (4, 1, 4)


def test_text_with_nothing_to_learn_from_is_refused(vocabulary, tmp_path):
    with pytest.raises(InputError, match="1 have a blank side"):
        Corpus(toy.as_pairs(["one"], [""]), vocabulary, 8, tmp_path)
    with pytest.raises(InputError, match="no sentence"):
        Vocabulary.learn([], 100)
    with pytest.raises(InputError, match="`vocabulary_size` is 8"):
        Vocabulary.learn(["the quick brown fox"], 8)


def test_a_sample_spans_the_whole_corpus_and_stays_aligned():
    numbers = list(map(str, range(5000)))
    sources, targets = sample(toy.as_pairs(numbers, numbers, rows=70), 200, seed=0)
    assert sources == targets
    assert len(set(sources)) == 200
    assert np.histogram(list(map(int, sources)), bins=4, range=(0, 5000))[0].min() > 30
