"""The one graph as a Kubeflow pipeline: `compile` writes it, `deploy` schedules it, and `step` runs in its pods.

It may import `runner` and all that lies below it.
"""
