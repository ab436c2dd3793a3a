"""The training of an ensemble, round by round. Start at `fit`.

fit                a whole fit, from rows to an `Ensemble`
setup              turns settings and rows into a loss, features and binned blocks
booster            adds rounds. `Booster.boost` is the one loop, and the next three give it callbacks
early_stopping     the held-out rows, the learning curve, and the round at which to stop
model_selection    trials of several settings, tuning, and blends
checkpoints        lets a killed fit resume
warm_start         carries an earlier ensemble over to new rows
"""
