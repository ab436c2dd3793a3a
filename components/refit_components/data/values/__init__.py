"""Cells, and how people write values in them.

- `cells`: operations on Arrow arrays of untyped cells, and their cleaning.
- `numbers`, `durations`, `dates`, `zones` and `spellings`: the ways to write each, and their parsers.
- `convert`: from cleaned cells to the type of their column. Every way in passes through it.

The ops in `features.ops` are built from the same patterns, so that a SavedModel reads a value as training did.
"""
