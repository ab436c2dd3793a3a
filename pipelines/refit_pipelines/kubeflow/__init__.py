"""The one graph as a Kubeflow pipeline: compiled, run on this machine, or deployed on a schedule."""
