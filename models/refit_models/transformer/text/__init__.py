"""What happens to text around the model, as TensorFlow ops, so that every way of serving has it.

`spans` finds what a translation must copy, and `sentences` takes a line apart and puts it together again.
It imports nothing else of `transformer`.
"""
