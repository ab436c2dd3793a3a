"""Cells, and how people write values in them.

- `cells`: operations on Arrow arrays of untyped cells, and their cleaning.
- `numbers` and `dates`: the ways to write each, and their parsers.
- `convert`: from cleaned cells to the type of their column.

The ops in `features.ops` are built from the same patterns, so that a SavedModel reads a value as training did.
"""
