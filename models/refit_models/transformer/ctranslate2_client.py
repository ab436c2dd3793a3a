"""Translates with a CTranslate2 export of Refit's, as the SavedModel does.

Each export has `text` and this module in one file, `translate.py`. It needs only ctranslate2 and sentencepiece.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ctranslate2
import sentencepiece

from refit_models.transformer.text import Answer, Glossary, TextRules, translate_lines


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
        self._approved = json.loads(Path(folder, "approved.json").read_bytes())
        self._rules = TextRules(**self._search["rules"] | {"glossary": Glossary(self._search["rules"]["glossary"])})

    def translate(self, sentences: Sequence[str]) -> list[str]:
        """Returns one translation for each line. A blank line stays blank."""
        return [answer.translation for answer in self.answers(sentences)]

    def answers(self, sentences: Sequence[str]) -> list[Answer]:
        """Returns each line's `translation` and `lost`, which is empty for a sound line."""
        asked = ["" if line in self._approved else line for line in sentences]
        found = translate_lines(asked, self._rules, self._translate_each, lambda text: len(self._pieces.encode(text)))
        return [
            Answer(self._approved[line]) if line in self._approved else one
            for line, one in zip(sentences, found, strict=True)
        ]

    def _translate_each(self, sentences: list[str]) -> list[str]:
        prefix = self._search["prefix_ids"]
        encoded: list[list[int]] = self._pieces.encode(sentences)
        sources = [ids if len(ids) <= self._rules.most_tokens else [] for ids in encoded]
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
