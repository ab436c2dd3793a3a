apiVersion: v1
kind: Service
metadata:
  name: refit-serving
spec:
  selector: {app.kubernetes.io/name: refit-serving}
  ports:
    - {name: grpc, port: 8500, targetPort: grpc}
    - {name: http, port: 8501, targetPort: http}
