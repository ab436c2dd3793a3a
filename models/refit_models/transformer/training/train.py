"""From parallel text to a trained Translator."""

import dataclasses
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from refit_models.distributed.group import SINGLE_WORKER, Group
from refit_models.errors import InputError
from refit_models.training.warm_start import WarmStart
from refit_models.transformer.config import TransformerConfig
from refit_models.transformer.data import vocabulary
from refit_models.transformer.data.corpus import Corpus, Pairs, sample
from refit_models.transformer.data.vocabulary import Vocabulary
from refit_models.transformer.inference.translator import Translator
from refit_models.transformer.network.model import Transformer
from refit_models.transformer.training.loop import StepCallback, TransformerTrainingLoop
from refit_models.transformer.training.validation import TransformerValidation
from refit_models.transformer.training.warm_start import cold_reason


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
    cold_because: str | None  # Released in format 1: the name of `cold_reason`.
    resumed_at: int
    """The step of the checkpoint that this call went on from, or 0."""
    precision: str
    warnings: list[str]

    @property
    def cold_reason(self) -> str | None:
        """Why a parent was given but not used."""
        return self.cold_because


def train(
    config: TransformerConfig,
    pairs: Pairs,
    validation: Pairs,
    *,
    parent: Translator | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    tensorboard: str | os.PathLike[str] | None = None,
    source_column: str = "source",
    on_step: StepCallback | None = None,
    group: Group = SINGLE_WORKER,
) -> TransformerResult:
    """Learns a vocabulary and a model.

    Args:
        config: The settings.
        pairs: Arrow record batches of source and target text. They are read twice, so give a list or another
            iterable that starts over, not a generator.
        validation: The same, for the evaluations in between.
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
    translator, start = _initial_translator(config, pairs, parent, source_column, group)
    warnings = []
    with tempfile.TemporaryDirectory(prefix="refit-transformer-") as name:
        scratch = Path(name)
        corpus = Corpus(pairs, translator.vocabulary, config.max_length, scratch / "training", group)
        for count, fault in (corpus.blank, "a blank side"), (corpus.too_long, f"over {config.max_length} tokens"):
            if count:
                warnings.append(f"{count:,} training pair(s) with {fault} were left out.")
        loop = TransformerTrainingLoop(
            translator.model,
            corpus,
            TransformerValidation(translator, validation, scratch / "validation", group),
            Path(checkpoints or scratch / "checkpoints"),
            tensorboard if group.is_chief else None,
            group,
        )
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


def _initial_translator(
    config: TransformerConfig, pairs: Pairs, parent: Translator | None, source_column: str, group: Group
) -> tuple[Translator, WarmStart[Translator]]:
    """The translator before its first step, and whether it starts from `parent`."""
    sources, targets = sample(pairs, vocabulary.SAMPLE, config.seed, group)
    sentences = sources + targets
    start = WarmStart.decide(parent, lambda parent: cold_reason(parent, config, sentences))
    if start.parent:
        model = Transformer(config, len(start.parent.vocabulary))
        model.assign(start.parent.model.arrays())
        return Translator(model, start.parent.vocabulary, source_column), start
    learned = b""
    if group.is_chief:
        learned = Vocabulary.learn(sentences, config.vocabulary_size, config.character_coverage).serialized
    subwords = Vocabulary(group.broadcast(np.frombuffer(learned, np.uint8)).tobytes())
    return Translator(Transformer(config, len(subwords)), subwords, source_column), start
