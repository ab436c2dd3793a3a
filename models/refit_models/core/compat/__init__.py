"""Other libraries' private and undocumented names, in one module for each: `keras`, `numba`, `sacrebleu` and
`sentencepiece`.

They are apart so that using one imports no other. Each library has an upper bound in `pyproject.toml`, and
`tests/compat/` says what an upgrade broke. They import nothing else of Refit's.
"""
