# Reports and alerts. Nothing is held.
apiVersion: sparkquota.io/v1alpha1
kind: SparkQuota
metadata: {name: default, namespace: default}
spec:
  hard: {cpu: 16, memory: 16Gi}
