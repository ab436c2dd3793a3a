"""Parallel text, and its tokens on disk."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_models.errors import InputError
from refit_models.transformer.vocabulary import Vocabulary

Pairs = Iterable[pa.RecordBatch]
"""Batches whose first two columns are source and target text. Each iteration gives them all again."""


def usable(batch: pa.RecordBatch) -> tuple[pa.Array, pa.Array]:
    """The sources and targets of the pairs that have text on both sides."""
    source, target = (batch.column(side).cast(pa.large_string()) for side in (0, 1))
    filled = pc.and_(*(pc.not_equal(pc.utf8_trim_whitespace(side), "") for side in (source, target)))
    return source.filter(filled), target.filter(filled)


def sample(pairs: Pairs, most: int, seed: int) -> tuple[list[str], list[str]]:
    """Sources and targets of at most `most` usable pairs, drawn evenly from all and kept in order."""
    rng = np.random.default_rng(seed)
    parts = [pa.table([pa.array([], pa.large_string())] * 2 + [np.empty(0)], ["source", "target", "lot"])]

    def lowest_lots() -> pa.Table:
        table = pa.concat_tables(parts)
        return table.take(np.sort(np.argsort(table["lot"].to_numpy())[:most]))

    for source, target in map(usable, pairs):
        parts.append(pa.table([source, target, rng.random(len(source))], parts[0].column_names))
        if sum(map(len, parts)) > 2 * most:
            parts = [lowest_lots()]
    drawn = lowest_lots()
    return drawn["source"].to_pylist(), drawn["target"].to_pylist()


class Corpus:
    """Tokenized pairs in two memory-mapped files, so that its size is not bounded by memory.

    Attributes:
        tokens: Every pair's source and then its target, each ending in END.
        spans: [pairs, 3]: where a pair starts in `tokens`, and the lengths of its source and target.
        blank, too_long: How many pairs were left out for either reason.
    """

    def __init__(self, pairs: Pairs, vocabulary: Vocabulary, max_length: int, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.blank = self.too_long = self.target_tokens = written = 0
        with open(folder / "tokens", "wb") as tokens, open(folder / "spans", "wb") as spans:
            for batch in pairs:
                encoded = list(zip(*(vocabulary.encode(side.to_pylist()) for side in usable(batch)), strict=True))
                sentences = list(itertools.chain.from_iterable(encoded))
                lengths = np.fromiter(map(len, sentences), np.int64).reshape(-1, 2)
                # Normalizing removes control characters, which can leave END alone.
                filled, short = lengths.min(axis=1) > 1, lengths.max(axis=1) <= max_length
                self.blank += len(batch) - int(filled.sum())
                self.too_long += int((filled & ~short).sum())
                ids = np.fromiter(itertools.chain.from_iterable(sentences), np.int32)
                tokens.write(ids[np.repeat(filled & short, lengths.sum(axis=1))].tobytes())
                lengths = lengths[filled & short]
                sizes = lengths.sum(axis=1)
                spans.write(np.column_stack([written + np.cumsum(sizes) - sizes, lengths]).tobytes())
                written += int(sizes.sum())
                self.target_tokens += int(lengths[:, 1].sum())
        if not written:
            raise InputError(
                f"No pair of the {folder.name} split can be used: {self.blank} have a blank side, and {self.too_long} "
                f"have over {max_length} tokens. Give one sentence a line, or raise `max_length`."
            )
        self.tokens = np.memmap(folder / "tokens", np.int32, "r")
        self.spans = np.memmap(folder / "spans", np.int64, "r").reshape(-1, 3)

    def __len__(self) -> int:
        return len(self.spans)
