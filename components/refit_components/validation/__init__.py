"""Is this data wrong? Everything that holds new rows against what a model was trained on.

- `comparison`: the one comparison of columns with their training statistics, for runs and for the server.
- `checks`: the checks before training: drift, gaps, new categories, leaks and row counts. `freshness`: stale data.
- `screening`: the verdict on each span, from `agreement` (does it surprise the champion?), `harm` (if so, does
  learning it make a model worse?) and `known_rows` (has it come before, and with the same labels?).
- `reference`: what a version keeps, for later nights to be held against.
- `config`: the `checks` section of a job.

What is found here is evidence. `gate` decides what follows from it.
"""
