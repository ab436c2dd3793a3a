"""The training loop. Start at `fitting`, which holds `fit`.

`holding_out` chooses the rows that `stopping` goes by. `selecting` tries several settings on them: the defaults', and
those that `tuning` proposes. `blending` weighs their ensembles against each other.

`preparing` turns settings and rows into a loss, features and binned blocks, and `booster` adds one round at a time.
`warm_start` carries an earlier ensemble over to new rows, and `checkpoints` lets a killed fit resume.

Within `gbdt`, it may import everything but `export`, `estimators` and `frames`.
"""
