"""An ensemble as plain TensorFlow ops, for a SavedModel.

`module` holds the `tf.Module`. It finds each row's codes with `encoding`, and its leaves with `traversal`.

Within `gbdt`, it may import `model` and `data`.
"""
