# What does not fit waits its turn.
apiVersion: sparkquota.io/v1alpha1
kind: SparkQuota
metadata: {name: etl, namespace: etl}
spec:
  mode: Enforce
  hard: {cpu: 8, memory: 32Gi}
  budget: {period: Monthly, timeZone: Europe/Berlin, hours: {cpu: 4000}}
