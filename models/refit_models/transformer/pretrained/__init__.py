"""Reads models of the T5 and Marian families, as Hugging Face's `transformers` stores them.

    loading      the entry point: a name or a folder becomes a `Translator`
    t5, marian   each family's settings, vocabulary and weights in Refit's terms
    checkpoint   the files of a model, from a folder or the Hub
    torch_file   PyTorch's own format

Of `transformer` it may import all but `training`.
"""
