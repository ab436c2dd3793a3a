apiVersion: v1
kind: Service
metadata:
  name: refit-serve
spec:
  selector: {app.kubernetes.io/name: refit-serve}
  ports:
    - {name: http, port: 8501, targetPort: http}
