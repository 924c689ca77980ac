# One team's quota, shared between its users. A scheduler submits for all of them, so a label says whose a job is.
apiVersion: sparkquota.io/v1alpha1
kind: SparkQuota
metadata: {name: analytics, namespace: analytics}
spec:
  mode: Enforce
  hard: {cpu: 12}
  perUser: {label: user}
