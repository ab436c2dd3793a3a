"""The export of a translator to CTranslate2, checked against the SavedModel. It needs the extra `ctranslate2`."""

from __future__ import annotations

import inspect
import json
import re
from pathlib import Path

import numpy as np

from refit_components.kinds.transformer.predict import signature_of
from refit_components.stored_model import StoredModel
from refit_models.core.errors import InputError
from refit_models.transformer import ctranslate2_client, text
from refit_models.transformer.ctranslate2_model import save_ctranslate2
from refit_models.transformer.translator import Translator, translate_with

_TRIAL_SENTENCES = 40
_AGREEMENT = 0.8  # the two round differently, and on made-up sentences beams are often close to a tie
_COMMON_WORDS = 200


def export(model: StoredModel, folder: Path) -> str:
    """Writes the folder, and returns a sentence on how well it agrees. It refuses a copy that translates otherwise."""
    translator = Translator.load(model.path)
    write_folder(translator, folder)
    sentences = _trial_sentences(translator)
    expected = [answer.translation for answer in translate_with(signature_of(model), sentences)]
    found = ctranslate2_client.Translator(folder).translate(sentences)
    same = sum(ours == theirs for ours, theirs in zip(expected, found, strict=True))
    outcome = f"the SavedModel's translation for {same} of {len(sentences)} trial sentences"
    if same < _AGREEMENT * len(sentences):
        raise InputError(f"CTranslate2 cannot express this model: it gave {outcome}.")
    return f"CTranslate2 gave {outcome}."


def write_folder(translator: Translator, folder: Path) -> None:
    """Writes the weights, both SentencePiece models, the settings, the approved lines, and `translate.py`."""
    save_ctranslate2(translator, folder)
    search = translator.model.config.model_dump(include={"beam_size", "length_penalty", "extra_length"})
    search["rules"] = translator.rules._asdict() | {"glossary": translator.glossary.terms}
    search["prefix_ids"] = translator.vocabulary.prefix_ids
    (folder / "search.json").write_text(json.dumps(search, indent=1))
    (folder / "approved.json").write_text(json.dumps(translator.approved, indent=1))
    (folder / "sentencepiece.model").write_bytes(translator.vocabulary.serialized)
    (folder / "sentencepiece.target.model").write_bytes(translator.vocabulary.for_targets)
    code = "\n\n".join(inspect.getsource(module) for module in (text, ctranslate2_client))
    (folder / "translate.py").write_text(re.sub("(?m)^from refit_models.*\n", "", code), "utf-8")


def _trial_sentences(translator: Translator) -> list[str]:
    """Makes up sentences from the commonest subwords that start a word."""
    pieces = translator.vocabulary.processor.id_to_piece(list(range(len(translator.vocabulary))))
    words = [piece[1:] for piece in pieces if piece.startswith("▁") and piece[1:].isalpha()][:_COMMON_WORDS]
    random = np.random.default_rng(0)
    return [" ".join(random.choice(words, random.integers(1, 6))) for _ in range(_TRIAL_SENTENCES)]
