"""From parallel text to a trained `Translator`.

    train                 the entry point, which sets up the vocabulary, the model and the corpus
    warm_start            whether an earlier model can be the starting point
    loop                  steps, evaluations and checkpoints, until a limit
    schedule              the learning rate, and when to evaluate and to stop
    step, parallel_step   one step, by one worker or by several
    loss, optimizers      what a step minimizes, and how
    precision             float32 or bfloat16
    validation            the evaluations in between
    checkpoints           what is saved for resuming and for averaging

It may import everything else of `transformer`.
"""
