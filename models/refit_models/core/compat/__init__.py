"""Other libraries' private and undocumented names.

`keras`, `numba`, `sacrebleu` and `sentencepiece` are a module each, so that using one imports no other. Each library
has an upper bound in `pyproject.toml`, and `tests/compat/` says what an upgrade broke. They import nothing else of
Refit's.
"""
