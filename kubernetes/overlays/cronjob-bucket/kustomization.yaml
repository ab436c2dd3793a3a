# The overlay `cronjob` with the registry in a bucket, and no volume. Set the job and the image there, and the root here.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../cronjob
patches:
  - target: {kind: CronJob}
    patch: |
      - op: replace
        path: /spec/jobTemplate/spec/template/spec/containers/0/env/0/value
        value: s3://models/refit
      - op: add # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and any AWS_ENDPOINT_URL
        path: /spec/jobTemplate/spec/template/spec/containers/0/envFrom
        value: [{secretRef: {name: refit-bucket, optional: true}}]
      - {op: remove, path: /spec/jobTemplate/spec/template/spec/containers/0/livenessProbe}
      - {op: remove, path: /spec/jobTemplate/spec/template/spec/containers/0/volumeMounts/1}
      - {op: remove, path: /spec/jobTemplate/spec/template/spec/volumes/1}
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: refit}
