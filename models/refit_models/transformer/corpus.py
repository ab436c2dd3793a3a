"""Parallel text as it is trained on: samples of its pairs, and all of them as tokens on disk."""

import collections
import itertools
import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refit_models.core.errors import InputError
from refit_models.core.group import SINGLE_WORKER, Group
from refit_models.transformer.text import Glossary
from refit_models.transformer.vocabulary import Vocabulary

Pairs = Iterable[pa.RecordBatch]
"""Batches whose first two columns are source and target text. Each iteration gives them all again."""


def usable(batch: pa.RecordBatch) -> tuple[pa.Array, pa.Array]:
    """Returns the sources and the targets of the pairs that have text on both sides."""
    source, target = (batch.column(side).cast(pa.large_string()) for side in (0, 1))
    filled = pc.and_(*(pc.not_equal(pc.utf8_trim_whitespace(side), "") for side in (source, target)))
    return source.filter(filled), target.filter(filled)


class MaskedPairs:
    """Pairs as the model sees them, with masks for their spans. One whose sides have other spans is left out."""

    def __init__(self, pairs: Pairs, glossary: Glossary) -> None:
        self._pairs, self._glossary = pairs, glossary
        self.mismatched = 0
        """How many the latest pass left out."""

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        self.mismatched = 0
        for batch in self._pairs:
            sides = (batch.column(side).cast(pa.large_string()).fill_null("").to_pylist() for side in (0, 1))
            masked = [self._glossary.masked_pair(*pair) if all(pair) else pair for pair in zip(*sides, strict=True)]
            kept = [pair for pair in masked if pair]
            self.mismatched += len(masked) - len(kept)
            yield pa.record_batch(
                [pa.array([pair[side] for pair in kept], pa.large_string()) for side in (0, 1)], ["s", "t"]
            )


def approved_translations(sources: list[str], targets: list[str]) -> dict[str, str]:
    """Returns each source's commonest target. Of equally common ones it takes the last."""
    counts = collections.Counter(zip(reversed(sources), reversed(targets), strict=True))
    return dict(pair for pair, _ in reversed(counts.most_common()))


def sample(pairs: Pairs, most: int, seed: int, group: Group = SINGLE_WORKER) -> tuple[list[str], list[str]]:
    """Draws at most `most` usable pairs evenly from all workers', and returns their sources and targets in order."""
    rng = np.random.default_rng(seed)
    # Each pair draws a random key, and the `most` smallest keys win.
    if group.size > 1:  # a pair draws the key that it would on a single worker
        own_count = sum(len(usable(batch)[0]) for batch in pairs)
        counts = np.concatenate(group.all_gather(np.array([own_count])))
        rng.bit_generator.advance(int(counts[: group.rank].sum()))  # type: ignore[attr-defined]
    schema = pa.schema({"source": pa.large_string(), "target": pa.large_string(), "key": pa.float64()})
    candidates = [schema.empty_table()]

    def smallest_keys() -> pa.Table:
        table = pa.concat_tables(candidates)
        smallest = np.argsort(table["key"].to_numpy())[:most]
        return table.take(np.sort(smallest))

    for source, target in map(usable, pairs):
        candidates.append(pa.table([source, target, rng.random(len(source))], schema=schema))
        # Pruning now and then bounds the memory, however long the corpus.
        if sum(map(len, candidates)) > 2 * most:
            candidates = [smallest_keys()]
    drawn = smallest_keys()
    keys = drawn["key"].to_numpy()
    winning_keys = np.sort(np.concatenate(group.all_gather(keys)))[:most]
    drawn = drawn.take(np.flatnonzero(keys <= winning_keys.max(initial=0)))
    return _gathered(drawn["source"].to_pylist(), group), _gathered(drawn["target"].to_pylist(), group)


def _gathered(texts: list[str], group: Group) -> list[str]:
    """Returns all workers' texts. Collectives carry arrays, so the texts travel as the bytes of JSON."""
    parts = group.all_gather(np.frombuffer(json.dumps(texts, ensure_ascii=False).encode(), np.uint8))
    return [text for part in parts for text in json.loads(part.tobytes())]


class Corpus:
    """Tokenized pairs in two memory-mapped files, so that its size is not bounded by memory.

    Each worker stores the pairs that it is given. The length, the counts and the numbers of pairs are the group's.

    Attributes:
        tokens: The source and then the target of each of this worker's pairs, each ending in END.
        blank, too_long: How many pairs were left out for either reason.
    """

    def __init__(
        self, pairs: Pairs, vocabulary: Vocabulary, max_length: int, folder: Path, group: Group = SINGLE_WORKER
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.blank = self.too_long = self.target_tokens = written = 0
        with open(folder / "tokens", "wb") as tokens, open(folder / "spans", "wb") as spans:
            for batch in pairs:
                source_text, target_text = (side.to_pylist() for side in usable(batch))
                sources, targets = vocabulary.encode(source_text), vocabulary.encode_targets(target_text)
                sentences = list(itertools.chain.from_iterable(zip(sources, targets, strict=True)))
                lengths = np.fromiter(map(len, sentences), np.int64).reshape(-1, 2)  # [pairs, 2]
                # Normalizing removes control characters, which can leave only the prefix and END.
                has_text = (lengths > [1 + len(vocabulary.prefix_ids), 1]).all(axis=1)
                fits = lengths.max(axis=1) <= max_length
                kept = has_text & fits
                self.blank += len(batch) - int(np.count_nonzero(has_text))
                self.too_long += int(np.count_nonzero(has_text & ~fits))
                ids = np.fromiter(itertools.chain.from_iterable(sentences), np.int32)
                token_is_kept = np.repeat(kept, lengths.sum(axis=1))
                tokens.write(ids[token_is_kept].tobytes())
                lengths = lengths[kept]
                spans.write(_spans_of(lengths, first_token=written).tobytes())
                written += int(lengths.sum())
                self.target_tokens += int(lengths[:, 1].sum())
        counts = group.all_reduce(np.array([self.blank, self.too_long, self.target_tokens]))
        self.blank, self.too_long, self.target_tokens = counts.tolist()
        if not self.target_tokens:
            raise InputError(
                f"No pair of the {folder.name} split can be used: {self.blank} have a blank side, and {self.too_long} "
                f"have over {max_length} tokens. Give one sentence a line, or raise `max_length`."
            )
        self.tokens = _mapped(folder / "tokens", np.int32)
        self._spans = _mapped(folder / "spans", np.int64).reshape(-1, 3)
        self._group = group
        pairs_by_worker = np.concatenate(group.all_gather(np.array([len(self._spans)])))
        self._first_pairs = np.cumsum([0, *pairs_by_worker])  # [workers + 1]

    def __len__(self) -> int:
        return int(self._first_pairs[-1])

    def fetch(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the tokens of the pairs with these numbers, from the workers that have them. All ask for the same.

        With them come spans, [pairs, 3]: where a pair starts in the tokens, and the lengths of its source and target.
        """
        group = self._group
        worker_of_pair = np.searchsorted(self._first_pairs, pairs, "right") - 1
        stored = self._spans[pairs[worker_of_pair == group.rank] - self._first_pairs[group.rank]]
        own_lengths = stored[:, 1:]
        sizes = own_lengths.sum(axis=1)
        # The pairs are sent end to end, so each lies further on in the file than in the message by its own shift.
        shifts = stored[:, 0] - _spans_of(own_lengths)[:, 0]
        own_tokens = self.tokens[np.arange(sizes.sum()) + np.repeat(shifts, sizes)]
        tokens = np.concatenate(group.all_gather(own_tokens))
        lengths = np.concatenate(group.all_gather(own_lengths))
        # They arrive sorted by worker, and the spans are in the order of `pairs`.
        spans = np.empty((len(pairs), 3), np.int64)
        spans[np.argsort(worker_of_pair, kind="stable")] = _spans_of(lengths)
        return tokens, spans

    def checksum(self) -> int:
        """Returns the CRC-32 of all tokens.

        It passes from worker to worker, and so is the same for any number of them.
        """
        value = 0
        for rank in range(self._group.size):
            own = zlib.crc32(self.tokens.data, value) if rank == self._group.rank else 0
            value = int(self._group.all_reduce(np.array([own]))[0])
        return value


def _spans_of(lengths: np.ndarray, first_token: int = 0) -> np.ndarray:
    """Returns [pairs, 3]: where each pair starts when they lie end to end, and then its `lengths`, [pairs, 2]."""
    sizes = lengths.sum(axis=1)
    return np.column_stack([first_token + np.cumsum(sizes) - sizes, lengths])


def _mapped(path: Path, dtype: type) -> np.ndarray:
    return np.memmap(path, dtype, "r") if path.stat().st_size else np.empty(0, dtype)  # an empty file has no map
