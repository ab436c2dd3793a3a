"""From parallel text to a trained Translator."""

import dataclasses
import hashlib
import itertools
import math
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from refit_models.errors import InputError
from refit_models.group import ALONE, Group
from refit_models.transformer import batching, vocabulary
from refit_models.transformer.checkpoints import Checkpoints
from refit_models.transformer.config import TransformerConfig
from refit_models.transformer.corpus import Corpus, Pairs, sample
from refit_models.transformer.model import Transformer
from refit_models.transformer.schedule import Progress, Schedule
from refit_models.transformer.shared_stepping import SharedStepper
from refit_models.transformer.stepping import Stepper
from refit_models.transformer.translator import Translator
from refit_models.transformer.validation import Validation
from refit_models.transformer.vocabulary import Vocabulary
from refit_models.transformer.warm_start import obstacle

CHECKPOINT_SECONDS = 300  # the most work that a kill loses
SUMMARY_STEPS = 50

Watcher = Callable[[Progress, float | None], None]


@dataclasses.dataclass(frozen=True)
class Training:
    """A trained translator, and how it came about."""

    translator: Translator
    evaluations: list[dict[str, float]]
    """The learning curve: `step`, `epoch`, `minutes` and the validation metrics."""
    stopped_by: str
    """`epochs`, `steps`, `max_minutes` or `bleu_threshold`."""
    averaged: bool
    """Whether the weights are the mean of the last checkpoints."""
    cold_because: str | None
    """Why `parent` was not used."""
    resumed_at: int
    """The step of the checkpoint that this call went on from, or 0."""
    precision: str
    warnings: list[str]


def train(
    config: TransformerConfig,
    pairs: Pairs,
    validation: Pairs,
    *,
    parent: Translator | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    tensorboard: str | os.PathLike[str] | None = None,
    source_column: str = "source",
    on_step: Watcher | None = None,
    group: Group = ALONE,
) -> Training:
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
        group: The workers that train together. Each gives its stretch of `pairs` and of `validation`, and all get
            the same model. Only the chief writes to `checkpoints` and `tensorboard`.
    """
    started = time.monotonic()
    if iter(pairs) is pairs:
        raise InputError("`pairs` can be read only once. Give a list of batches, or an iterable that starts over.")
    translator, cold_because = _untrained(config, pairs, parent, source_column, group)
    warnings = []
    with tempfile.TemporaryDirectory(prefix="refit-transformer-") as name:
        scratch = Path(name)
        corpus = Corpus(pairs, translator.vocabulary, config.max_length, scratch / "training", group)
        for count, fault in (corpus.blank, "a blank side"), (corpus.too_long, f"over {config.max_length} tokens"):
            if count:
                warnings.append(f"{count:,} training pair(s) with {fault} were left out.")
        run = _Run(
            translator.model,
            corpus,
            Validation(translator, validation, scratch / "validation", group),
            Path(checkpoints or scratch / "checkpoints"),
            tensorboard if group.is_chief else None,
            group,
        )
        resumed_at = run.progress.steps
        stopped_by = run.to_a_limit(started, on_step)
        averaged = run.average_if_better()
    if config.bleu_threshold is not None and stopped_by != "bleu_threshold":
        warnings.append(f"Training reached `{stopped_by}` before uncased BLEU reached {config.bleu_threshold:g}.")
    return Training(
        translator,
        run.progress.evaluations,
        stopped_by,
        averaged,
        cold_because,
        resumed_at=resumed_at,
        precision=run.stepper.precision,
        warnings=warnings,
    )


def _untrained(
    config: TransformerConfig, pairs: Pairs, parent: Translator | None, source_column: str, group: Group
) -> tuple[Translator, str | None]:
    """The translator before its first step, and why it could not take after `parent`."""
    sentences = list(itertools.chain(*sample(pairs, vocabulary.SAMPLE, config.seed, group)))
    cold_because = obstacle(parent, config, sentences) if parent else None
    if parent and not cold_because:
        model = Transformer(config, len(parent.vocabulary))
        model.assign(parent.model.arrays())
        return Translator(model, parent.vocabulary, source_column), None
    learned = b""
    if group.is_chief:
        learned = Vocabulary.learn(sentences, config.vocabulary_size, config.character_coverage).serialized
    subwords = Vocabulary(group.from_chief(np.frombuffer(learned, np.uint8)).tobytes())
    return Translator(Transformer(config, len(subwords)), subwords, source_column), cold_because


def _fingerprint(model: Transformer, corpus: Corpus, group: Group) -> str:
    """Of the settings, the tokens and the first weights. The chief's count, since processors may round them apart."""
    digest = hashlib.sha256(f"{model.config.model_dump_json()} {len(corpus)} {corpus.checksum()}".encode())
    digest.update(model.table.numpy().data)
    return group.from_chief(np.frombuffer(digest.digest(), np.uint8)).tobytes().hex()


class _Run:
    """The loop of steps, evaluations and checkpoints."""

    def __init__(
        self,
        model: Transformer,
        corpus: Corpus,
        validation: Validation,
        folder: Path,
        tensorboard: str | os.PathLike[str] | None,
        group: Group,
    ) -> None:
        self.model, self.corpus, self.validation, self.group = model, corpus, validation, group
        self.writer = (
            tf.summary.create_file_writer(str(tensorboard)) if tensorboard else tf.summary.create_noop_writer()
        )
        tokens = corpus.target_tokens
        self.schedule = Schedule(model.config, tokens)
        self.stepper = SharedStepper(model, tokens, group) if group.size > 1 else Stepper(model, tokens)
        self.checkpoints = Checkpoints(folder, self.stepper, _fingerprint(model, corpus, group))
        self.progress: Progress = self.checkpoints.restore()
        group.expect_same_checkpoint(self.progress.steps, folder)

    def to_a_limit(self, started: float, on_step: Watcher | None) -> str:
        """Trains, and returns the key of the limit. `started` is this process's start on the monotonic clock."""
        progress, config = self.progress, self.model.config
        origin, saved = started - progress.seconds, progress.seconds
        while not (limit := self.schedule.stopped_by(progress)):
            batches = batching.epoch(self.corpus, config.batch_tokens, (config.seed, progress.epochs))
            for batch in itertools.islice(batches, progress.epoch_steps, None):
                self._step(batch)
                progress.seconds = float(self.group.from_chief(np.array([time.monotonic() - origin]))[0])
                evaluating = self.schedule.evaluation_is_due(progress) or self.schedule.stopped_by(progress)
                if evaluating:
                    self._evaluate()
                if self.group.is_chief and (evaluating or progress.seconds - saved > CHECKPOINT_SECONDS):
                    self.checkpoints.save(progress)
                    saved = progress.seconds
                if on_step:
                    on_step(progress, self.schedule.share_done(progress))
                if self.schedule.stopped_by(progress):
                    break
        self.writer.close()
        return limit

    def average_if_better(self) -> bool:
        if min(len(self.progress.evaluations), self.model.config.average_checkpoints) < 2:
            return False
        last = self.model.arrays()
        mean = self.checkpoints.average(self.progress) if self.group.is_chief else last
        self.model.assign({name: self.group.from_chief(mean[name]) for name in last})
        if self.validation.measure()["bleu_uncased"] > self.progress.evaluations[-1]["bleu_uncased"]:
            return True
        self.model.assign(last)
        return False

    def _step(self, batch: batching.Batch) -> None:
        progress, share = self.progress, self.schedule.rate_share(self.progress)
        loss, norm = map(float, self.stepper.step(batch, share))
        if not math.isfinite(loss + norm):
            raise InputError(f"Training diverged at step {progress.steps + 1}. Lower `learning_rate`.")
        progress.steps += 1
        progress.epoch_steps += 1
        progress.epoch_tokens += int(np.count_nonzero(batch.target))
        if progress.epoch_tokens == self.corpus.target_tokens:
            progress.epochs, progress.epoch_steps, progress.epoch_tokens = progress.epochs + 1, 0, 0
        if progress.steps == 1 or progress.steps % SUMMARY_STEPS == 0:
            self._summarize(
                "train", {"loss": loss, "learning_rate": share * self.model.config.peak_rate, "gradient_norm": norm}
            )

    def _evaluate(self) -> None:
        progress, metrics = self.progress, self.validation.measure()
        place = {"step": progress.steps, "epoch": self.schedule.epochs_done(progress), "minutes": progress.seconds / 60}
        progress.evaluations.append(place | metrics)
        self._summarize("validation", metrics)

    def _summarize(self, group: str, values: dict[str, float]) -> None:
        with self.writer.as_default(step=self.progress.steps):
            for name, value in values.items():
                tf.summary.scalar(f"{group}/{name}", value)
        self.writer.flush()
