"""Translates with a CTranslate2 export of Refit's, as the SavedModel does.

Each export has a copy of this file, as `translate.py`. It needs only ctranslate2 and sentencepiece.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ctranslate2
import sentencepiece


class Translator:
    """A translator that runs on CTranslate2, from the files of one export."""

    def __init__(self, folder: str | os.PathLike[str] = Path(__file__).parent, **options: Any) -> None:
        """`options` are those of `ctranslate2.Translator`, such as `compute_type="int8"`."""
        self._model = ctranslate2.Translator(os.fspath(folder), **options)
        self._pieces, self._target_pieces = (
            sentencepiece.SentencePieceProcessor(model_proto=Path(folder, name).read_bytes())
            for name in ("sentencepiece.model", "sentencepiece.target.model")
        )
        self._search = json.loads(Path(folder, "search.json").read_bytes())

    def translate(self, sentences: Sequence[str]) -> list[str]:
        """Returns one translation for each line. A blank line stays blank."""
        by_line = [list(self._split(line)) for line in sentences]
        translated = iter(self._translate_each([sentence for line in by_line for sentence in line]))
        joined = (" ".join(next(translated) for _ in line) for line in by_line)
        return [re.sub("(?<=[。！？]) ", "", re.sub("[\r\n]", " ", line)).strip() for line in joined]

    def _split(self, line: str) -> Iterator[str]:
        """Splits a line into sentences by the SavedModel's rules, for the commonest marks."""
        start = 0
        if rules := self._search["sentences"]:
            for mark in re.finditer(rf"([.!?…؟।]+(?={rules['closers']}\s)|[。！？]+){rules['closers']}", line):
                goes_on = line != line.lower() and line[mark.end() :].lstrip()[:1].islower()
                if not (goes_on or re.search(rules["abbreviation"] + "$", line[: mark.end(1)][-40:])):
                    yield line[start : mark.end()]
                    start = mark.end()
        yield line[start:]

    def _translate_each(self, sentences: list[str]) -> list[str]:
        prefix = self._search["prefix_ids"]
        sources = [ids[: self._search["max_length"] - 1 - len(prefix)] for ids in self._pieces.encode(sentences)]
        translations = [""] * len(sources)
        # The longest translation allowed depends on the source's length, and a call has one limit.
        for length in set(map(len, sources)) - {0}:
            rows = [row for row, ids in enumerate(sources) if len(ids) == length]
            results = self._model.translate_batch(
                [self._pieces.id_to_piece(prefix + sources[row]) for row in rows],
                max_batch_size=64,
                beam_size=self._search["beam_size"],
                num_hypotheses=self._search["beam_size"],
                max_input_length=0,
                min_decoding_length=0,
                max_decoding_length=len(prefix) + length + 1 + self._search["extra_length"],
                disable_unk=True,
                return_scores=True,
                return_end_token=True,
            )
            for row, result in zip(rows, results, strict=True):
                best, _ = max(zip(result.hypotheses, result.scores, strict=True), key=lambda pair: self._score(*pair))
                translations[row] = self._target_pieces.decode(best)
        return translations

    def _score(self, tokens: list[str], mean: float) -> float:
        """Rescores a hypothesis: CTranslate2 divides by the length, Refit by ((5 + length) / 6) ^ length_penalty."""
        return float(mean * len(tokens) / ((5 + len(tokens)) / 6) ** self._search["length_penalty"])
