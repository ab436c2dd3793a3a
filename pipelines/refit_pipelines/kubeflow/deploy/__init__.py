"""Puts a compiled pipeline on a Kubeflow server, on a schedule. It may import `job`."""
