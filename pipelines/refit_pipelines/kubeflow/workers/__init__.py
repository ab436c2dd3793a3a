"""The workers of the step `train` on a cluster: the pods of a Kubernetes Indexed Job."""
