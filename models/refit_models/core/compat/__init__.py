"""Other libraries' private and undocumented names, in one module for each library.

Each library here has an upper bound in `pyproject.toml`, and tests in `tests/compat/` that say what broke.
It imports nothing else of Refit's.
"""
