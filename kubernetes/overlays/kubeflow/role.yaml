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
  # The rest is for kubeflow.workers; delete it if no job has any. A Job may mount any Secret of the namespace.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, deletecollection]
  # The workers' host names. The Job owns the Service, so deleting the one deletes the other.
  - apiGroups: [""]
    resources: [services]
    verbs: [create]
  # The step reads its own pod, and the states of its workers'.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  # It shows the chief's progress, and any worker's error.
  - apiGroups: [""]
    resources: [pods/log]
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
