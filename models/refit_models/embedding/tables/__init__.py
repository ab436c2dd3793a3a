"""Embedding tables: their spec, the keys of their rows, their lookup on each hardware, and WALS factors as tables.

It imports nothing else of `embedding`.
"""
