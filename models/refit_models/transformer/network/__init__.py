"""The Transformer in `keras.ops`: its `layers`, and the encoder-decoder `model`.

Of `transformer` it may import `config` and `data`.
"""
