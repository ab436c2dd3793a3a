"""From parallel text to a trained `Translator`.

    train          the entry point, which sets up the corpus and the loop
    start          the model before its first step: an earlier one, a pretrained one, or a new one
    loop           steps, evaluations and checkpoints, until a limit
    schedule       the learning rate, and when to evaluate and to stop
    step           one step, by one worker or by several
    strategy_step  the same on a TPU or several GPUs
    loss           what a step minimizes
    optimizers     how it moves the weights
    validation     the evaluations in between

It may import everything else of `transformer`. The loop is not that of `nn`, which counts epochs and stops on a
loss: this one counts steps and minutes, follows a schedule of rates, and evaluates by translating.
"""
