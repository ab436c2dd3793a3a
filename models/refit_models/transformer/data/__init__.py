"""From text to batches: the subword `vocabulary` and edits of its `pieces`, the tokenized `corpus`, and `batching`.

It imports nothing else of `transformer`.
"""
