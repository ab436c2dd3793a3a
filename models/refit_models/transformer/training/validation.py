"""Measures a model in training on the validation split."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf

from refit_models.core.group import Group
from refit_models.nn.layers import Tensor
from refit_models.transformer.batches import PackedBatch, epoch
from refit_models.transformer.corpus import Corpus, MaskedPairs, Pairs, sample
from refit_models.transformer.scores import Scorer, tokenizer_for
from refit_models.transformer.training.step import BATCH_SPEC
from refit_models.transformer.translator import Translator, translate_with
from refit_models.transformer.vocabulary import PAD


class TransformerValidation:
    """A fixed sample of the validation split, and the metrics of the model on it.

    Every worker holds the whole sample, measures a shard of it, and gets the same figures.
    """

    def __init__(self, translator: Translator, pairs: Pairs, folder: Path, group: Group) -> None:
        self._translator, self._group = translator, group
        config = translator.model.config
        self._sources, self._targets = sample(pairs, config.validation_sentences, config.seed, group)
        drawn = pa.record_batch([pa.array(side, pa.string()) for side in (self._sources, self._targets)], ["s", "t"])
        self._corpus = Corpus(
            MaskedPairs([drawn], translator.glossary), translator.vocabulary, config.max_length, folder
        )
        self._scorer = Scorer(tokenizer_for(config, self._targets))
        self._count = tf.function(self._count_batch, input_signature=[BATCH_SPEC], autograph=False)

    def measure(self) -> dict[str, float]:
        """Returns BLEU and chrF of the translations, and accuracies and log perplexity given the true prefix."""
        group = self._group
        batches = list(epoch(self._corpus, self._translator.model.config.batch_tokens, seed=0))
        counts = [self._count(batch) for batch in batches[group.shard(len(batches))]]
        own_totals = tf.add_n(counts).numpy() if counts else np.zeros(4, np.float32)
        loss, top_1, top_5, wrong_sentences = group.all_reduce(own_totals).tolist()
        own = group.shard(len(self._sources))
        answers = translate_with(self._translator.module.generate, self._sources[own])
        translations = [answer.translation for answer in answers]
        statistics = self._scorer.statistics(translations, [self._targets[own]])
        return self._scorer.scores(group.all_reduce(statistics.sum(axis=0))) | {
            "log_perplexity": loss / self._corpus.target_tokens,
            "accuracy": top_1 / self._corpus.target_tokens,
            "top_5_accuracy": top_5 / self._corpus.target_tokens,
            "sequence_accuracy": 1 - wrong_sentences / len(self._corpus),
        }

    def _count_batch(self, batch: PackedBatch) -> Tensor:
        """Returns `[4]`: the summed loss, tokens ranked first, tokens in the first five, and wrong sentences."""
        model = self._translator.model
        labels = tf.reshape(batch.target, [-1])  # [places]
        is_token = tf.not_equal(labels, PAD)
        logits = model.logits(model.states(batch))  # [places, subwords]
        losses = tf.where(is_token, tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits), 0.0)
        in_top_1 = is_token & tf.math.in_top_k(labels, logits, 1)
        in_top_5 = is_token & tf.math.in_top_k(labels, logits, 5)
        # Sentences are numbered within their rows. The row's offset makes the numbers distinct across the batch.
        rows, row_length = tf.unstack(tf.shape(batch.target))
        sentences = tf.reshape(batch.target_sentences + tf.range(rows)[:, None] * row_length, [-1])
        wrong_sentences, _ = tf.unique(tf.boolean_mask(sentences, is_token & ~in_top_1))
        counted = losses, in_top_1, in_top_5, tf.size(wrong_sentences)
        return tf.stack([tf.reduce_sum(tf.cast(part, tf.float32)) for part in counted])
