"""What every step runs on: files, Beam, progress, TFX's executor and the launcher of training workers.

It knows nothing of data or models, and may import only `compat`.
"""
