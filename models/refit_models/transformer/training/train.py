"""From parallel text to a trained Translator."""

import dataclasses
import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from refit_models.core.errors import InputError
from refit_models.core.group import SINGLE_WORKER, Group
from refit_models.nn.accelerator import find_accelerator
from refit_models.transformer.config import TransformerConfig
from refit_models.transformer.corpus import Corpus, MaskedPairs, Pairs, approved_translations, sample
from refit_models.transformer.text import Glossary
from refit_models.transformer.training.loop import StepCallback, TransformerTrainingLoop
from refit_models.transformer.training.start import initial_model
from refit_models.transformer.training.validation import TransformerValidation
from refit_models.transformer.translator import Translator

MOST_APPROVED = 1_000_000  # pairs that a model keeps word for word


@dataclasses.dataclass(frozen=True)
class TransformerResult:
    """A trained translator, and how it came about."""

    translator: Translator
    evaluations: list[dict[str, float]]
    """The learning curve: `step`, `epoch`, `minutes` and the validation metrics."""
    stopped_by: str
    """`epochs`, `steps`, `max_minutes` or `bleu_threshold`."""
    averaged: bool
    """Whether the weights are the mean of the last checkpoints."""
    cold_reason: str | None
    """Why a parent was given but not used."""
    resumed_at: int
    """The step of the checkpoint that this call went on from, or 0."""
    precision: str
    warnings: list[str]


def train(
    config: TransformerConfig,
    pairs: Pairs,
    validation: Pairs,
    *,
    glossary: Mapping[str, str] | None = None,
    approved: Pairs | None = None,
    parent: Translator | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    tensorboard: str | os.PathLike[str] | None = None,
    source_column: str = "source",
    on_step: StepCallback | None = None,
    group: Group = SINGLE_WORKER,
) -> TransformerResult:
    """Learns a vocabulary and a model, or fine-tunes `config.pretrained`.

    Args:
        config: The settings.
        pairs: Arrow record batches of source and target text. They are read more than once, so give a list or
            another iterable that starts over, not a generator.
        validation: The same, for the evaluations in between.
        glossary: Terms, each with its translation, or with "" if it is never translated.
        approved: The pairs whose sources get their targets as they are. Default: `pairs`.
        parent: Start from its vocabulary and weights, if they suit `config` and the text.
        checkpoints: A local folder. Called again with the same data and settings, training goes on from there.
        tensorboard: A folder for summaries.
        source_column: The feature that the exported `serving_default` reads.
        on_step: Called after each step with the progress, and the share of the nearest limit that is used up.
        group: The workers that train together. Each gives its shard of `pairs` and of `validation`, and all get
            the same model. Only the chief writes to `checkpoints` and `tensorboard`.
    """
    started = time.monotonic()
    if iter(pairs) is pairs:
        raise InputError("`pairs` can be read only once. Give a list of batches, or an iterable that starts over.")
    accelerator = find_accelerator(config.accelerator or "auto", group.size, all_gpus=True)
    with tempfile.TemporaryDirectory(prefix="refit-transformer-") as name, tf.device(accelerator.device):
        scratch = Path(name)
        folder = Path(checkpoints or scratch / "checkpoints")
        masked = MaskedPairs(pairs, Glossary(glossary))
        model, vocabulary, start = initial_model(config, masked, parent, group)
        kept = sample(pairs if approved is None else approved, MOST_APPROVED, config.seed, group)
        translator = Translator(model, vocabulary, source_column, glossary, approved_translations(*kept))
        corpus = Corpus(masked, vocabulary, config.max_length, scratch / "training", group)
        validator = TransformerValidation(translator, validation, scratch / "validation", group)
        summaries = tensorboard if group.is_chief else None
        loop = TransformerTrainingLoop(translator.model, corpus, validator, folder, summaries, group, accelerator)
        left_out = [
            (corpus.blank, "a blank side"),
            (corpus.too_long, f"over {config.max_length} tokens"),
            (int(group.all_reduce(np.array([masked.mismatched]))[0]), "other placeholders or tags on each side"),
        ]
        warnings = [f"{count:,} training pair(s) with {fault} were left out." for count, fault in left_out if count]
        if len(kept[0]) == MOST_APPROVED:
            warnings.append(f"Only a sample of {MOST_APPROVED:,} pairs is kept as approved translations.")
        resumed_at = loop.progress.steps
        stopped_by = loop.run(started, on_step)
        averaged = loop.average_if_better()
    if config.bleu_threshold is not None and stopped_by != "bleu_threshold":
        warnings.append(f"Training reached `{stopped_by}` before uncased BLEU reached {config.bleu_threshold:g}.")
    return TransformerResult(
        translator,
        loop.progress.evaluations,
        stopped_by,
        averaged,
        start.cold_reason,
        resumed_at=resumed_at,
        precision=loop.train_step.precision,
        warnings=warnings,
    )
