"""The workers of the step `train` on a cluster: the pods of an Indexed Job. It may import `kubeflow.pods` and `job`."""
