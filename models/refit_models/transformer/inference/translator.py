"""A trained model with its vocabulary."""

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from refit_models.errors import InputError
from refit_models.training.arrays import check_format
from refit_models.transformer.config import TransformerConfig
from refit_models.transformer.data.vocabulary import Vocabulary
from refit_models.transformer.inference.export import TranslationModule
from refit_models.transformer.network.model import Transformer

FORMAT = 1
_SETTINGS, _SUBWORDS = "assets.extra/transformer.json", "assets.extra/sentencepiece.model"

logger = logging.getLogger(__name__)


def translate_with(
    signature: Callable[..., Mapping[str, Any]], sentences: Sequence[str]
) -> tuple[list[str], np.ndarray]:
    """What a `translate` signature makes of the sentences, and for each whether it was cut at the length limit."""
    outputs = signature(source=tf.constant(sentences, tf.string))
    cut = outputs["truncated"].numpy().ravel() if "truncated" in outputs else np.zeros(len(sentences), bool)
    return [text.decode() for text in outputs["translation"].numpy().ravel()], cut


class Translator:
    """Translates strings, and is stored as a SavedModel that does the same without Refit."""

    def __init__(self, model: Transformer, vocabulary: Vocabulary, source_column: str = "source") -> None:
        """`source_column` is the feature of a `tf.Example` that `serving_default` translates."""
        self.model, self.vocabulary, self.source_column = model, vocabulary, source_column

    @cached_property
    def module(self) -> TranslationModule:
        return TranslationModule(self.model, self.vocabulary, self.source_column)

    def translate(self, sentences: Sequence[str]) -> list[str]:
        translations, cut = translate_with(self.module.translate, sentences)
        if cut.any():
            logger.warning("%d sentence(s) ran over `max_length`, and were translated only that far.", cut.sum())
        return translations

    def save(self, folder: str | os.PathLike[str]) -> None:
        self.save_assets(folder)
        tf.saved_model.save(self.module, str(folder), self.module.signatures_by_name())

    def save_assets(self, folder: str | os.PathLike[str]) -> None:
        """What `load` needs besides the SavedModel of `module`. Call it first: saved_model.pb marks a whole folder."""
        settings = {
            "format": FORMAT,
            "config": self.model.config.model_dump(mode="json", include=set(TransformerConfig.model_fields)),
            "source_column": self.source_column,
            "embedding_spec": self.model.spec.model_dump(mode="json"),
        }
        tf.io.gfile.makedirs(f"{folder}/assets.extra")
        for name, content in (_SETTINGS, json.dumps(settings, indent=1)), (_SUBWORDS, self.vocabulary.serialized):
            with tf.io.gfile.GFile(f"{folder}/{name}", "wb") as file:
                file.write(content)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], **changes: Any) -> "Translator":
        """What `save` wrote. `changes` are settings that leave the weights alone, such as `beam_size`."""
        if not all(tf.io.gfile.exists(f"{folder}/{name}") for name in (_SETTINGS, "saved_model.pb")):
            raise InputError(f"{folder} holds no Transformer of Refit's. Give the folder that has saved_model.pb.")
        settings = json.loads(tf.io.read_file(f"{folder}/{_SETTINGS}").numpy())
        check_format(settings["format"], FORMAT, folder)
        vocabulary = Vocabulary(tf.io.read_file(f"{folder}/{_SUBWORDS}").numpy())
        model = Transformer(TransformerConfig(**settings["config"] | changes), len(vocabulary))
        stored = tf.train.load_checkpoint(f"{folder}/variables/variables")
        for weight in model.trainable_weights:
            weight.assign(stored.get_tensor(f"weights/{weight.name}/.ATTRIBUTES/VARIABLE_VALUE"))
        return cls(model, vocabulary, settings["source_column"])
