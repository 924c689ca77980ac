apiVersion: v2
name: sparkquota
description: Reports each namespace's Apache Spark usage, queues what does not fit, and shares capacity between teams.
type: application
version: 0.5.0
appVersion: 0.5.0
kubeVersion: ">=1.30.0-0"
