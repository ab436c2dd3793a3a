"""How the workers of one training run talk to each other.

- `group`: the interface, `Group`, with its collectives on NumPy arrays, and the group of one worker.
- `mirrored`: the implementation on TensorFlow's `MultiWorkerMirroredStrategy`.

It imports nothing else of Refit's.
"""
