# Refit's pods run as this account. Annotate it to give them a cloud identity for your buckets.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: refit
