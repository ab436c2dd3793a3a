"""Holds the newest rows against the champion's training data, before training.

- `columns` finds drift, new categories and gaps, `leaks` a feature that gives the label away, `row_counts` a jump in
  size, and `freshness` data that has stopped arriving.

It may import `screening`, `data`, `plan` and `runtime`.
"""
