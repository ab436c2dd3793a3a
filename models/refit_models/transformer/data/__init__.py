"""From text to batches: the subword `vocabulary`, the tokenized `corpus`, and `batching`.

It imports nothing else of `transformer`.
"""
