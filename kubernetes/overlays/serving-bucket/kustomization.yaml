# `refit serve` on a registry in a bucket, as TensorFlow Serving cannot read S3. It has the same REST routes.
# Put your job in job.yaml, your root in deployment.yaml, and your image below.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - deployment.yaml
  - service.yaml
configMapGenerator:
  - name: refit-serve-job
    files: [job.yaml]
images:
  - name: refit
    newName: registry.example.com/refit
    newTag: "1"
