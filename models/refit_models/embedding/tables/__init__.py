"""Embedding tables: their spec, the keys of their rows, their lookup on CPU, GPU and TPU, and WALS factors as tables.

It imports nothing else of `embedding`.
"""
