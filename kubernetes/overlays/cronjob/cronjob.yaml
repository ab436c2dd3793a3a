apiVersion: batch/v1
kind: CronJob
metadata:
  name: refit
spec:
  schedule: "0 3 * * *" # the job's own `schedule` is for `refit deploy`
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      activeDeadlineSeconds: 72000
      backoffLimit: 2 # a new pod resumes at the step that failed
      podFailurePolicy:
        rules:
          - action: FailJob # wrong input stays wrong
            onExitCodes: {operator: In, values: [2]}
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: refit
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: refit
              image: refit
              command: [refit, run, /etc/refit/job.yaml]
              env:
                - {name: REFIT_ROOT, value: /mnt/refit/models}
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {memory: 4Gi}
              livenessProbe: # a lost volume would hang the run until its deadline
                exec:
                  command: [stat, --file-system, /mnt/refit]
                periodSeconds: 60
                timeoutSeconds: 30
                failureThreshold: 5
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: job, mountPath: /etc/refit, readOnly: true}
                - {name: registry, mountPath: /mnt/refit}
          volumes:
            - name: job
              configMap: {name: refit-job}
            - name: registry
              persistentVolumeClaim: {claimName: refit}
