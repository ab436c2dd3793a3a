"""A trained model and its use.

`forest` holds trees as flat arrays, and `ensemble` adds the features, the bias and the file format. `predicting` sends
rows down the trees, and `explaining` divides a score among the slots, with `shapley`.

Within `gbdt`, it may import `data` and `parallel`.
"""
