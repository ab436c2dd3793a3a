"""A pretrained model as a `Translator`."""

import importlib.util
import re
from typing import Any

from refit_models.core.errors import InputError
from refit_models.transformer.config import TransformerConfig
from refit_models.transformer.data.vocabulary import Vocabulary
from refit_models.transformer.inference.translator import Translator
from refit_models.transformer.network.model import Transformer


def load_pretrained(config: TransformerConfig, source_column: str = "source") -> Translator:
    """The model that `config.pretrained` names, untouched. Its config is `config`, with the model's own sizes."""
    for module in "huggingface_hub", "safetensors":
        if not importlib.util.find_spec(module):
            raise InputError(f"This needs {module}, which is not installed. Install Refit with the extra `pretrained`.")
    from refit_models.transformer.pretrained import marian, t5
    from refit_models.transformer.pretrained.checkpoint import Checkpoint

    assert config.pretrained
    checkpoint = Checkpoint(config.pretrained)
    families, family = {"marian": marian, "t5": t5, "mt5": t5}, checkpoint.settings.get("model_type")
    if family not in families:
        raise InputError(f"`pretrained`: {checkpoint.name} is of the type {family!r}. Give a Marian or a T5 model.")
    try:
        converted = families[family].convert(checkpoint)
    except KeyError as error:
        raise InputError(f"`pretrained`: the settings or the vocabulary of {checkpoint.name} lack {error}.") from None
    _check_prefix(config, checkpoint.settings, converted.vocabulary)
    fitted = config.for_pretrained(converted.sizes, converted.learning_rate)
    model = Transformer(fitted, len(converted.vocabulary), converted.variant)
    if wrong := [each.name for each in model.trainable_weights if converted.weights[each.name].shape != each.shape]:
        raise InputError(f"`pretrained`: the files of {checkpoint.name} do not belong together ({wrong[0]} differs).")
    model.assign(converted.weights)
    return Translator(model, converted.vocabulary.with_prefix(config.prefix), source_column)


def _check_prefix(config: TransformerConfig, settings: dict[str, Any], vocabulary: Vocabulary) -> None:
    """A model with several tasks or languages picks one at random if it is not told, and makes a weak baseline."""
    tasks = settings.get("task_specific_params") or {}
    known = [task["prefix"] for name, task in tasks.items() if name.startswith("translation") and "prefix" in task]
    all_pieces = vocabulary.processor.id_to_piece(list(range(len(vocabulary))))
    tags = [piece for piece in all_pieces if re.fullmatch(r">>\S+<<", piece)]
    if config.prefix is None and (choices := known or (tags if len(tags) > 1 else [])):
        raise InputError(
            f"{config.pretrained} has to be told what to write. Set `prefix`, such as "
            f"""{" or ".join(f'"{choice}"' for choice in choices[:3])}, or to "" for none."""
        )
