"""Writes the graph for Kubeflow Pipelines or Vertex AI.

It may import `graph`, `job`, `kubeflow.step` and `kubeflow.pods`.
"""
