"""The Transformer in `keras.ops`: its `layers`, `positions`, each family's `variant`, and the whole `model`.

Of `transformer` it may import `config` and `data`.
"""
