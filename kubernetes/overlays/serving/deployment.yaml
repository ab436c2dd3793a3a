apiVersion: apps/v1
kind: Deployment
metadata:
  name: refit-serving
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: refit-serving}
  template:
    metadata:
      labels: {app.kubernetes.io/name: refit-serving}
    spec:
      serviceAccountName: refit
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serving
          image: tensorflow/serving
          env:
            - {name: JOB, value: income}
          command:
            - tensorflow_model_server
            - --model_name=model
            - --model_base_path=/mnt/refit/models/$(JOB)/serving
            - --port=8500
            - --rest_api_port=8501
            - --file_system_poll_wait_seconds=30
            # Under a gs:// path a new folder shows before its last file does, so keep trying it for ten minutes.
            - --max_num_load_retries=60
            - --load_retry_interval_micros=10000000
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: http, containerPort: 8501}
          resources:
            requests: {cpu: "1", memory: 2Gi} # the old and the new model are both loaded for a moment
            limits: {memory: 2Gi}
          startupProbe:
            tcpSocket: {port: http}
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /v1/models/model/metadata, port: http}
          livenessProbe:
            tcpSocket: {port: http}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: registry, mountPath: /mnt/refit, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: registry
          persistentVolumeClaim: {claimName: refit, readOnly: true}
        - name: scratch
          emptyDir: {}
