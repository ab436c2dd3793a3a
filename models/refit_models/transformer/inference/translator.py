"""A trained model with its vocabulary."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from refit_models.core.errors import InputError
from refit_models.training.arrays import check_format
from refit_models.transformer.config import TransformerConfig
from refit_models.transformer.data.vocabulary import Vocabulary
from refit_models.transformer.inference.export import TranslationModule
from refit_models.transformer.network.model import Transformer
from refit_models.transformer.network.variant import Variant
from refit_models.transformer.text.spans import lost_spans

FORMAT = 2
_SETTINGS, _SUBWORDS = "assets.extra/transformer.json", "assets.extra/sentencepiece.model"
_TARGET_SUBWORDS = "assets.extra/sentencepiece.target.model"
_LINES_NAMED = 20

logger = logging.getLogger(__name__)


class Translations(NamedTuple):
    """One entry for each line."""

    texts: list[str]
    cut: np.ndarray
    """Whether a sentence of it was cut at the length limit."""
    lost: list[str]
    """Its numbers, placeholders and the like that the translation lacks."""


def translate_with(signature: Callable[..., Mapping[str, Any]], lines: Sequence[str]) -> Translations:
    """Calls a `translate` signature. That of another tool, or of an earlier release, may give only the texts."""
    source = tf.constant(lines, tf.string)
    outputs = signature(source=source)
    texts = tf.reshape(outputs["translation"], [-1])
    cut = outputs["truncated"].numpy().ravel() if "truncated" in outputs else np.zeros(len(lines), bool)
    lost = outputs["lost"] if "lost" in outputs else lost_spans(source, texts)
    return Translations([text.decode() for text in texts.numpy()], cut, [spans.decode() for spans in lost.numpy()])


def loss_warnings(lost: Sequence[str], unit: str, first: int = 1) -> Iterator[str]:
    """One for each of the first lines that lost something, and one with the numbers of all the others."""
    numbered = [(number, spans) for number, spans in enumerate(lost, first) if spans]
    for number, spans in numbered[:_LINES_NAMED]:
        yield f"{unit} {number}: the translation lacks or garbles {spans[:200]!r}."
    if others := [str(number) for number, _ in numbered[_LINES_NAMED:]]:
        yield f"{unit} {', '.join(others)}: these translations too lack or garble a number, a placeholder or the like."


class Translator:
    """Translates strings, and is stored as a SavedModel that does the same without Refit."""

    def __init__(self, model: Transformer, vocabulary: Vocabulary, source_column: str = "source") -> None:
        """`source_column` is the feature of a `tf.Example` that `serving_default` translates."""
        self.model, self.vocabulary, self.source_column = model, vocabulary, source_column

    @cached_property
    def module(self) -> TranslationModule:
        return TranslationModule(self.model, self.vocabulary, self.source_column)

    def translate(self, sentences: Sequence[str]) -> list[str]:
        translations, cut, lost = translate_with(self.module.translate, sentences)
        if cut.any():
            logger.warning("%d sentence(s) ran over `max_length`, and were translated only that far.", cut.sum())
        for warning in loss_warnings(lost, "Line"):
            logger.warning("%s", warning)
        return translations

    def save(self, folder: str | os.PathLike[str]) -> None:
        self.save_assets(folder)
        tf.saved_model.save(self.module, str(folder), self.module.signatures_by_name())

    def save_assets(self, folder: str | os.PathLike[str]) -> None:
        """What `load` needs besides the SavedModel of `module`. Call it first: saved_model.pb marks a whole folder."""
        settings = {
            "format": FORMAT,
            "config": self.model.config.model_dump(mode="json", include=set(TransformerConfig.model_fields)),
            "variant": self.model.variant.model_dump(mode="json"),
            "source_column": self.source_column,
            "embedding_spec": self.model.spec.model_dump(mode="json"),
        }
        tf.io.gfile.makedirs(f"{folder}/assets.extra")
        contents = json.dumps(settings, indent=1), self.vocabulary.serialized, self.vocabulary.for_targets
        for name, content in zip((_SETTINGS, _SUBWORDS, _TARGET_SUBWORDS), contents, strict=True):
            with tf.io.gfile.GFile(f"{folder}/{name}", "wb") as file:
                file.write(content)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], **changes: Any) -> "Translator":
        """What `save` wrote. `changes` are settings that leave the weights alone, such as `beam_size`."""
        if not all(tf.io.gfile.exists(f"{folder}/{name}") for name in (_SETTINGS, "saved_model.pb")):
            raise InputError(f"{folder} holds no Transformer of Refit's. Give the folder that has saved_model.pb.")
        settings = json.loads(tf.io.read_file(f"{folder}/{_SETTINGS}").numpy())
        if settings["format"] != 1:
            check_format(settings["format"], FORMAT, folder)
        names = _SUBWORDS, _TARGET_SUBWORDS
        if settings["format"] == 1:  # Released in format 1: one SentencePiece model, and lines were not split.
            names, settings["variant"], settings["config"]["split_sentences"] = (_SUBWORDS, _SUBWORDS), {}, False
        config = TransformerConfig(**settings["config"] | changes)
        source, target = (tf.io.read_file(f"{folder}/{name}").numpy() for name in names)
        vocabulary = Vocabulary(source, target, config.prefix)
        model = Transformer(config, len(vocabulary), Variant(**settings["variant"]))
        stored = tf.train.load_checkpoint(f"{folder}/variables/variables")
        for weight in model.trainable_weights:
            weight.assign(stored.get_tensor(f"weights/{weight.name}/.ATTRIBUTES/VARIABLE_VALUE"))
        return cls(model, vocabulary, settings["source_column"])
