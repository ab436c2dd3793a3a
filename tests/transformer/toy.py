"""A language pair that a very small model learns in seconds: English number words into German ones."""

import random
import re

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


NAMED = ["%(name)s", "%1$s", "{count}", "{{ user }}", "${total}", "https://a.com/b?c=1", "&amp;", "%%", "🎉"]
IN_ORDER = ["%s", "%d", "%.2f", "{}", "<b>", "</b>", '<a href="/x. Y">', "</a>", "<br/>", "\n", "\t"]


def messages(count, seed):
    """Strings such as a program has: words, placeholders, nested tags, and white space at the ends."""
    draw = random.Random(seed)

    def phrase(depth):
        parts = draw.choices(
            [*WORDS] * 4 + NAMED + IN_ORDER[:4] + IN_ORDER[8:] + ["one.", "Two,"], k=draw.randint(1, 6)
        )
        if depth and draw.random() < 0.4:
            at = draw.choice([4, 6])
            parts.insert(draw.randrange(len(parts)), IN_ORDER[at] + phrase(depth - 1) + IN_ORDER[at + 1])
        return " ".join(parts)

    return [draw.choice(["", "", " ", "\n"]) + phrase(2) + draw.choice(["", "", "  ", ".\n"]) for _ in range(count)]


def assert_whole(source, translation):
    """Checks a translation of one of `messages`, without the product's own patterns."""

    def outline(line):
        rest = re.sub("|".join(map(re.escape, NAMED + IN_ORDER)), "", line)
        ends = line[: len(line) - len(line.lstrip())], line[len(line.rstrip()) :]
        in_order = re.findall("|".join(map(re.escape, IN_ORDER)), line)
        strays = re.findall(r"[<>{}\x00-\x1f\ufffd]|X\d|%\w", rest)
        return [line.count(one) for one in NAMED], in_order, ends, strays

    assert outline(translation) == outline(source), (source, translation)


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
