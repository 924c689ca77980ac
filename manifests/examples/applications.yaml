# Applications for kubeflow's Spark operator. They count from the moment they are created.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata: {name: sessions, namespace: default}
spec:
  type: Scala
  mode: cluster
  sparkVersion: 4.0.1
  image: spark:4.0.1
  mainClass: com.example.Sessions
  mainApplicationFile: local:///jobs/sessions.jar
  driver: {cores: 1, memory: 1g}
  executor: {cores: 2, memory: 2g, instances: 2}
---
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata: {name: features, namespace: default}
spec:
  type: Python
  mode: cluster
  sparkVersion: 4.0.1
  image: spark:4.0.1
  mainApplicationFile: local:///jobs/features.py
  sparkConf:
    spark.executor.pyspark.memory: 512m
  driver: {cores: 1, memory: 1g}
  executor: {cores: 1, memory: 1g}
  dynamicAllocation: {enabled: true, minExecutors: 1, maxExecutors: 20}
---
apiVersion: sparkoperator.k8s.io/v1beta2
kind: ScheduledSparkApplication
metadata: {name: nightly, namespace: default}
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  template:
    type: Scala
    mode: cluster
    sparkVersion: 4.0.1
    image: spark:4.0.1
    mainClass: com.example.Nightly
    mainApplicationFile: local:///jobs/nightly.jar
    driver: {cores: 1, memory: 1g}
    executor: {cores: 4, memory: 8g, instances: 3}
