"""The graph that is served: strings in, strings out."""

from typing import Any

import tensorflow as tf
import tensorflow_text

from refit_models.core.errors import InputError
from refit_models.transformer.data.vocabulary import END, PAD, Vocabulary
from refit_models.transformer.inference.beam_search import beam_search
from refit_models.transformer.network.layers import Tensor
from refit_models.transformer.network.model import Transformer
from refit_models.transformer.text.sentences import split_sentences
from refit_models.transformer.text.spans import lost_spans

SEARCH_TOKENS = 16_384  # source places times beams that are searched together, which bounds a request's memory


class TranslationModule(tf.Module):
    """Splits, tokenizes, searches, detokenizes and checks. It shares the model's variables."""

    def __init__(self, model: Transformer, vocabulary: Vocabulary, source_column: str = "source") -> None:
        super().__init__(name="translation")
        self.weights = {weight.name: weight.value for weight in model.trainable_weights}
        self.tokenizer = tensorflow_text.SentencepieceTokenizer(vocabulary.serialized)
        self.detokenizer = tensorflow_text.SentencepieceTokenizer(vocabulary.for_targets)
        most = model.config.max_length - 1 - len(vocabulary.prefix_ids)
        if most < 1:
            raise InputError(
                f"`prefix` leaves no room for a sentence within a `max_length` of {model.config.max_length}."
            )

        def translate_each(sentences: Tensor) -> tuple[Tensor, Tensor]:
            """The translations, and which sentences were cut."""
            ids = self.tokenizer.tokenize(sentences)
            return _translate(model, self.detokenizer, vocabulary.prefix_ids, ids[:, :most]), ids.row_lengths() > most

        # Closures, so that the SavedModel tracks the variables and none of Keras's objects.
        @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "source")], autograph=False)
        def translate(source: Tensor) -> dict[str, Tensor]:
            if model.config.split_sentences is False:
                translation, truncated = translate_each(source)
            else:
                sentences = split_sentences(source)
                translations, cut = translate_each(sentences.text)
                translation = sentences.joined(translations)
                truncated = tf.math.unsorted_segment_sum(tf.cast(cut, tf.int32), sentences.lines, tf.size(source)) > 0
            translation = tf.strings.regex_replace(translation, r"[\r\n]", " ")  # bytes can spell a line break
            lost = lost_spans(source, translation, vocabulary.characters())
            return {"translation": translation, "truncated": truncated, "lost": lost}

        @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")], autograph=False)
        def from_examples(examples: Tensor) -> dict[str, Tensor]:
            texts = tf.io.parse_example(examples, {source_column: tf.io.VarLenFeature(tf.string)})[source_column]
            source = tf.strings.reduce_join(tf.sparse.to_dense(texts), axis=1, separator=" ")
            # TFX's BulkInferrer needs [N, 1] strings, and takes no booleans.
            outputs = translate(source)
            return {name: outputs[name][:, None] for name in ("translation", "lost")}

        self.translate, self.from_examples = translate, from_examples

    def signatures_by_name(self) -> dict[str, Any]:
        return {"translate": self.translate, "serving_default": self.from_examples}


def _translate(
    model: Transformer, tokenizer: tensorflow_text.SentencepieceTokenizer, prefix: list[int], ids: tf.RaggedTensor
) -> Tensor:
    """Searches in batches of like length, longest first. Blank sentences come last, and stay blank."""
    config, lengths = model.config, tf.cast(ids.row_lengths(), tf.int32)
    order = tf.argsort(lengths, direction="DESCENDING", stable=True)
    budget = SEARCH_TOKENS * (2 if config.width <= 128 else 1)  # a narrow model's steps are mostly overhead
    not_blank = tf.math.count_nonzero(lengths, dtype=tf.int32)

    def next_batch(start: Tensor, texts: Tensor) -> tuple[Tensor, Tensor]:
        longest = lengths[order[start]] + 1  # with END
        batch_rows = tf.maximum(1, budget // (config.beam_size * (len(prefix) + longest)))
        stop = tf.minimum(not_blank, start + batch_rows)
        rows = order[start:stop]
        padded = tf.pad(tf.gather(ids, rows).to_tensor(PAD), [[0, 0], [0, 1]])  # [rows, longest]
        is_end = tf.equal(tf.range(longest), tf.gather(lengths, rows)[:, None])
        prefixes = tf.tile(tf.constant([prefix], tf.int32), [stop - start, 1])
        source = tf.concat([prefixes, tf.where(is_end, END, padded)], 1)
        found = beam_search(model, source, config.beam_size, config.length_penalty)
        is_text = tf.not_equal(found, PAD) & tf.not_equal(found, END)
        translated = tokenizer.detokenize(tf.ragged.boolean_mask(found, is_text))
        return stop, tf.tensor_scatter_nd_update(texts, rows[:, None], translated)

    blank = tf.fill(tf.shape(lengths), "")
    # Two batches at a time, since the last steps of one are too small to occupy several cores.
    return tf.while_loop(lambda start, texts: start < not_blank, next_batch, (0, blank), parallel_iterations=2)[1]
