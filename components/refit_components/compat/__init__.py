"""Other libraries' private names, and the ways around their faults: one module for each library.

`pyproject.toml` bounds each library's version, and `tests/compat` says what an upgrade broke. It imports nothing else
of Refit.
"""
