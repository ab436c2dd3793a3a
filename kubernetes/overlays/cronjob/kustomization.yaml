# A nightly `refit run` without Kubeflow. Put your job in job.yaml, and your image below.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - cronjob.yaml
  - volume.yaml
configMapGenerator:
  - name: refit-job
    files: [job.yaml]
images:
  - name: refit
    newName: registry.example.com/refit
    newTag: "1"
