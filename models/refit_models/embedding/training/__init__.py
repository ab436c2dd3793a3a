"""From rows to a trained model. `train` runs the stages in this order:

    shuffling                   shuffles the rows, on disk if they are many
    statistics                  counts ids and measures labels and numbers
    initialization, warm_start  lay the model out and give it its first values
    loop, checkpoints           run the epochs, with early stopping
    posterior                   samples the dense weights, if asked

The last two stages run the graphs of `steps`, or of `parallel_steps` with several workers, on an `accelerator`.
Of `embedding` it may import `tables`, `config` and `network`.
"""
