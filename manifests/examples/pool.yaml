# Two teams borrow each other's idle capacity, and get their guarantees back by evicting executors.
apiVersion: sparkquota.io/v1alpha1
kind: SparkQuotaPool
metadata: {name: company}
spec:
  hard: {cpu: 12, memory: 48Gi}
  preemption: {policy: Guarantee, guaranteeTimeoutSeconds: 2}
---
apiVersion: sparkquota.io/v1alpha1
kind: SparkQuota
metadata: {name: ads, namespace: ads}
spec: {mode: Enforce, pool: company, guaranteed: {cpu: 6}}
---
apiVersion: sparkquota.io/v1alpha1
kind: SparkQuota
metadata: {name: research, namespace: research}
spec: {mode: Enforce, pool: company, guaranteed: {cpu: 6}}
