"""Trains a Keras model that the user builds, with the loop and the samplers of `embedding`.

`inputs` describes the slots to the user's function, and `network` holds its model. `steps` and `train` fit
that, and `export` serves it.
"""
