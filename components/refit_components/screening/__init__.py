"""Holds tonight's data against what the champion knew, before anything is trained on it.

- `screen` drives it: it gives each span a verdict, and writes the splits of those that are kept.
- `agreement` measures how well the champion's answers go with a span's labels, and `standard` says what is too little.
- `digest` finds known rows with new labels, and `repeats` finds spans that came twice.
- `results` is what later steps read, and `reference` is what a version keeps for later nights.

It may import `stored_model`, `kind`, `plan`, `data` and `runtime`.
"""
