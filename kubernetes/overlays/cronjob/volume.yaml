# Holds the registry, so `kubectl delete --kustomize` on this overlay deletes every version.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: refit
spec:
  accessModes: [ReadWriteMany] # TensorFlow Serving reads it from other nodes
  resources:
    requests:
      storage: 20Gi
