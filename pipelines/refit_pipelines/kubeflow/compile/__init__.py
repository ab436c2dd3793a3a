"""Writes the graph for Kubeflow Pipelines or Vertex AI. It may import `graph`, `kubeflow.step` and `kubeflow.pods`."""
