# Apply it in the namespace where pipelines run, and set kubeflow.service_account to refit in the job.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - role.yaml
