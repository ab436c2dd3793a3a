# Refit never calls the Kubernetes API. These rights are for the programs that Kubeflow runs beside each step.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: refit
rules:
  # Argo reports each step's result.
  - apiGroups: [argoproj.io]
    resources: [workflowtaskresults]
    verbs: [create, patch]
  # The driver reads where artifacts go.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kfp-launcher]
    verbs: [get]
  # The launcher signs in there. If kfp-launcher names another Secret, add it.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [mlpipeline-minio-artifact]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: refit
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: refit
subjects:
  - kind: ServiceAccount
    name: refit
