"""Trains a Keras model that the user's function builds, with the loop and the samplers of `nn`.

config      the settings
inputs      the slots, as the user's function sees them and as its model gets them
network     the user's model, checked, and the graph that is served
warm_start  what a version stores for the next to start from
steps       the graphs that train, sample and validate the model
train       `train`, which puts these together
"""
