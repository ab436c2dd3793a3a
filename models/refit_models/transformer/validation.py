"""Measures a model in training on the validation split."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf

from refit_models.group import Group
from refit_models.transformer import batching
from refit_models.transformer.corpus import Corpus, Pairs, sample
from refit_models.transformer.layers import Tensor
from refit_models.transformer.scores import Scorer
from refit_models.transformer.stepping import BATCH_SPEC
from refit_models.transformer.translator import Translator, translate_with
from refit_models.transformer.vocabulary import PAD


class Validation:
    """Every worker holds the whole sample, measures a share of it, and gets the same figures."""

    def __init__(self, translator: Translator, pairs: Pairs, folder: Path, group: Group) -> None:
        self._translator, self._group, config = translator, group, translator.model.config
        self._sources, self._targets = sample(pairs, config.validation_sentences, config.seed, group)
        drawn = pa.record_batch([pa.array(side, pa.string()) for side in (self._sources, self._targets)], ["s", "t"])
        self._corpus = Corpus([drawn], translator.vocabulary, config.max_length, folder)
        self._scorer = Scorer(config.bleu_tokenizer)
        self._count = tf.function(self._count_batch, input_signature=[BATCH_SPEC], autograph=False)

    def measure(self) -> dict[str, float]:
        """BLEU and chrF of its translations; accuracies and log perplexity when given the true prefix."""
        group = self._group
        batches = list(batching.epoch(self._corpus, self._translator.model.config.batch_tokens, seed=0))
        counts = [self._count(batch) for batch in batches[group.share(len(batches))]]
        loss, right, near, flawed = group.sum(tf.add_n(counts).numpy() if counts else np.zeros(4, np.float32)).tolist()
        own = group.share(len(self._sources))
        translations, _ = translate_with(self._translator.module.translate, self._sources[own])
        statistics = self._scorer.statistics(translations, [self._targets[own]])
        return self._scorer.scores(group.sum(statistics.sum(axis=0))) | {
            "log_perplexity": loss / self._corpus.target_tokens,
            "accuracy": right / self._corpus.target_tokens,
            "top_5_accuracy": near / self._corpus.target_tokens,
            "sequence_accuracy": 1 - flawed / len(self._corpus),
        }

    def _count_batch(self, batch: batching.Batch) -> Tensor:
        """The summed loss, tokens ranked first, tokens in the first five, and sentences with a mistake."""
        model, labels = self._translator.model, tf.reshape(batch.target, [-1])
        logits, real = model.logits(model.states(batch)), tf.not_equal(labels, PAD)
        loss = tf.where(real, tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits), 0.0)
        right, near = (real & tf.math.in_top_k(labels, logits, k) for k in (1, 5))
        rows, places = tf.unstack(tf.shape(batch.target))
        sentences = tf.reshape(batch.target_sentences + tf.range(rows)[:, None] * places, [-1])
        flawed = tf.size(tf.unique(tf.boolean_mask(sentences, real & ~right)).y)
        return tf.stack([tf.reduce_sum(tf.cast(part, tf.float32)) for part in (loss, right, near, flawed)])
