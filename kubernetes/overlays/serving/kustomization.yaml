# TensorFlow Serving on a job's serving/ folder. Set JOB in deployment.yaml. For S3, see ../serving-bucket.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - deployment.yaml
  - service.yaml
images:
  - name: tensorflow/serving
    newTag: 2.19.0
