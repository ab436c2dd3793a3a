"""Parallel text, and its tokens on disk."""

import itertools
import json
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_models.errors import InputError
from refit_models.group import ALONE, Group
from refit_models.transformer.vocabulary import Vocabulary

Pairs = Iterable[pa.RecordBatch]
"""Batches whose first two columns are source and target text. Each iteration gives them all again."""


def usable(batch: pa.RecordBatch) -> tuple[pa.Array, pa.Array]:
    """The sources and targets of the pairs that have text on both sides."""
    source, target = (batch.column(side).cast(pa.large_string()) for side in (0, 1))
    filled = pc.and_(*(pc.not_equal(pc.utf8_trim_whitespace(side), "") for side in (source, target)))
    return source.filter(filled), target.filter(filled)


def sample(pairs: Pairs, most: int, seed: int, group: Group = ALONE) -> tuple[list[str], list[str]]:
    """Sources and targets of at most `most` usable pairs, drawn evenly from all workers' and kept in order."""
    rng = np.random.default_rng(seed)
    if group.size > 1:  # a pair draws the lot that it would on a single worker
        counts = np.concatenate(group.gather(np.array([sum(len(usable(batch)[0]) for batch in pairs)])))
        rng.bit_generator.advance(int(counts[: group.index].sum()))  # type: ignore[attr-defined]
    parts = [pa.table([pa.array([], pa.large_string())] * 2 + [np.empty(0)], ["source", "target", "lot"])]

    def lowest_lots() -> pa.Table:
        table = pa.concat_tables(parts)
        return table.take(np.sort(np.argsort(table["lot"].to_numpy())[:most]))

    for source, target in map(usable, pairs):
        parts.append(pa.table([source, target, rng.random(len(source))], parts[0].column_names))
        if sum(map(len, parts)) > 2 * most:
            parts = [lowest_lots()]
    drawn = lowest_lots()
    lots = drawn["lot"].to_numpy()
    highest = np.sort(np.concatenate(group.gather(lots)))[:most].max(initial=0)
    drawn = drawn.take(np.flatnonzero(lots <= highest))
    return _gathered(drawn["source"].to_pylist(), group), _gathered(drawn["target"].to_pylist(), group)


def _gathered(texts: list[str], group: Group) -> list[str]:
    parts = group.gather(np.frombuffer(json.dumps(texts, ensure_ascii=False).encode(), np.uint8))
    return [text for part in parts for text in json.loads(part.tobytes())]


class Corpus:
    """Tokenized pairs in two memory-mapped files, so that its size is not bounded by memory.

    Each worker stores the pairs that it is given. The length, the counts and the numbers of pairs are the group's.

    Attributes:
        tokens: The source and then the target of each of this worker's pairs, each ending in END.
        blank, too_long: How many pairs were left out for either reason.
    """

    def __init__(
        self, pairs: Pairs, vocabulary: Vocabulary, max_length: int, folder: Path, group: Group = ALONE
    ) -> None:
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
        counts = group.sum(np.array([self.blank, self.too_long, self.target_tokens]))
        self.blank, self.too_long, self.target_tokens = counts.tolist()
        if not self.target_tokens:
            raise InputError(
                f"No pair of the {folder.name} split can be used: {self.blank} have a blank side, and {self.too_long} "
                f"have over {max_length} tokens. Give one sentence a line, or raise `max_length`."
            )
        self.tokens = _mapped(folder / "tokens", np.int32)
        self._spans = _mapped(folder / "spans", np.int64).reshape(-1, 3)
        self._group, self._firsts = group, np.cumsum([0, *np.concatenate(group.gather(np.array([len(self._spans)])))])

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def fetch(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tokens of the pairs with these numbers, from the workers that have them. All ask for the same.

        With them come spans, [pairs, 3]: where a pair starts in the tokens, and the lengths of its source and target.
        """
        group, owners = self._group, np.searchsorted(self._firsts, pairs, "right") - 1
        own = self._spans[pairs[owners == group.index] - self._firsts[group.index]]
        sizes = own[:, 1:].sum(axis=1)
        places = np.arange(sizes.sum()) + np.repeat(own[:, 0] - (np.cumsum(sizes) - sizes), sizes)
        tokens, lengths = (np.concatenate(group.gather(part)) for part in (self.tokens[places], own[:, 1:]))
        spans, sizes = np.empty((len(pairs), 3), np.int64), lengths.sum(axis=1)
        spans[np.argsort(owners, kind="stable")] = np.column_stack([np.cumsum(sizes) - sizes, lengths])
        return tokens, spans

    def checksum(self) -> int:
        """Of all tokens. It is passed from worker to worker, so it does not depend on how many there are."""
        value = 0
        for turn in range(self._group.size):
            own = zlib.crc32(self.tokens.data, value) if turn == self._group.index else 0
            value = int(self._group.sum(np.array([own]))[0])
        return value


def _mapped(path: Path, dtype: type) -> np.ndarray:
    return np.memmap(path, dtype, "r") if path.stat().st_size else np.empty(0, dtype)  # an empty file has no map
