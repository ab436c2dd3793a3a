"""From parallel text to a trained `Translator`.

    train                 the entry point, which sets up the corpus and the loop
    start, warm_start     the model before its first step, and whether an earlier model can be the starting point
    loop                  steps, evaluations and checkpoints, until a limit
    schedule              the learning rate, and when to evaluate and to stop
    step, parallel_step   one step, by one worker or by several
    strategy_step         the same on a TPU or several GPUs
    loss, optimizers      what a step minimizes, and how
    precision             float32 or bfloat16
    validation            the evaluations in between
    checkpoints           what is saved for resuming and for averaging

It may import everything else of `transformer`.
"""
