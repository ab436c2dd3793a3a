"""Translating with a trained model: `beam_search`, the served graph in `export`, and `translator`, which stores it.

The two `ctranslate2` modules write and call a copy that needs no TensorFlow.
Of `transformer` it may import `config`, `text`, `data` and `network`.
"""
