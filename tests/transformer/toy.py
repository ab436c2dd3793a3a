"""A language pair that a very small model learns in seconds: English number words into German ones."""

import numpy as np
import pyarrow as pa

from refit_models.transformer.batches import PackedBatch
from refit_models.transformer.vocabulary import START

WORDS = {"one": "Eins", "two": "zwei", "three": "drei", "four": "vier", "five": "Fünf", "six": "sechs"}
SMALL = {
    "vocabulary_size": 100,
    "width": 32,
    "heads": 4,
    "filter": 32,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "max_length": 16,
    "extra_length": 4,
    "dropout": 0.02,
    "batch_tokens": 384,
    "learning_rate": 0.01,
    "warmup_steps": 20,
    "precision": "float32",
}


def sentences(count, seed):
    rng = np.random.default_rng(seed)
    drawn = [rng.choice(list(WORDS), rng.integers(1, 6), replace=False) for _ in range(count)]
    return [" ".join(words) for words in drawn], [" ".join(map(WORDS.get, words)) for words in drawn]


def as_pairs(sources, targets, rows=500):
    return pa.table([pa.array(sources, pa.string()), pa.array(targets, pa.string())], ["en", "de"]).to_batches(rows)


def one_row(*pairs):
    sides = [[pair[side] for pair in pairs] for side in (0, 1)]
    fields = [
        field
        for side in sides
        for field in (side, [range(len(ids)) for ids in side], [[n] * len(ids) for n, ids in enumerate(side, 1)])
    ]
    previous = [[START, *ids[:-1]] for ids in sides[1]]
    return PackedBatch(*(np.concatenate(field, dtype=np.int32)[None] for field in (*fields, previous)))
