"""The library of neural networks, on which `embedding`, `keras_model`, `recommender` and `transformer` are built.

For any network:

    config              the settings that the kinds have in common
    tables              the description of embedding tables and of their optimizer
    lookup              the layer that reads and trains those tables, and its back end for one CPU or GPU
    distributed_lookup  its back ends for several GPUs and for TPUs
    accelerator         the hardware to train on, and the back end that suits it
    data_parallel       a training step that several workers share
    layers              attention, feed-forward, normalization and dropout: the parts of a Transformer

For a network that learns a label from the rows of a table, in the order of use:

    shuffle             a shuffle of more rows than fit in memory
    statistics          what must be known of the rows before the network is laid out
    inputs              rows as the arguments of a graph, and the encoding of numbers
    targets             from raw scores to losses and predictions
    steps               what the loop needs of a network
    loop                epochs with early stopping and checkpoints, and then posterior sampling

It imports no kind of model. Checkpoints and summaries are in `training`, as trees and factorizations use them too.
"""
