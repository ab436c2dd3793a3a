"""Translating with a trained model: `beam_search`, the served graph in `export`, and `translator`, which stores it.

Of `transformer` it may import `config`, `data` and `network`.
"""
