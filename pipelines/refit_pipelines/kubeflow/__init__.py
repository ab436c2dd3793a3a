"""The graph as a pipeline on Kubeflow or Vertex AI. It may import `runner` and all that lies below it.

On the user's machine:

- `placement`: where the pods find the registry, the data and the secrets, and whether they can.
- `compiler`, `vertex`: write the pipeline for Kubeflow Pipelines, and for Vertex AI.
- `pods`: a step's resources, secrets and volumes, in the pipeline's terms.
- `deploy`: puts the pipeline on a server, on a schedule.
- `local`, `local_driver`: run it under `kfp.local`.

In the pods:

- `step`, `vertex_step`: run one step of the graph.
- `workers`: has Kubernetes run the workers of a training, and follows them.
- `manifests`, `kubernetes_api`: the workers' Job and Service, and the calls that create and watch them.
- `staging`: the folders that a step shares with its workers, and with its next try.
"""
