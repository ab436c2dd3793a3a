apiVersion: apps/v1
kind: Deployment
metadata:
  name: refit-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: refit-serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: refit-serve}
    spec:
      serviceAccountName: refit
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serve
          image: refit
          command: [refit, serve, /etc/refit/job.yaml, --host, 0.0.0.0, --port, "8501"]
          env:
            - {name: REFIT_ROOT, value: "s3://models/refit"}
            - {name: NUMBA_CACHE_DIR, value: /tmp/numba}
            - {name: HOME, value: /tmp}
          envFrom:
            # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and any AWS_ENDPOINT_URL. The key need only list and read.
            - secretRef: {name: refit-bucket, optional: true}
          ports:
            - {name: http, containerPort: 8501}
          resources:
            requests: {cpu: "1", memory: 2Gi} # the old and the new model are both loaded for a moment
            limits: {memory: 2Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: http}
          lifecycle:
            preStop: # the Service needs a moment to stop sending requests
              exec:
                command: [sleep, "5"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: job, mountPath: /etc/refit, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: job
          configMap: {name: refit-serve-job}
        - name: scratch
          emptyDir: {}
