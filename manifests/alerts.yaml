# Prometheus alert rules. Each has an entry in docs/alerts.md.
groups:
- name: sparkquota
  rules:
  - alert: SparkQuotaNearLimit
    expr: max by (namespace, quota) (sparkquota_condition{condition="NearLimit"}) == 1
    for: 15m
    labels: {severity: info}
    annotations:
      summary: "Quota {{ $labels.namespace }}/{{ $labels.quota }} is near its limit."
      runbook: docs/alerts.md#sparkquotanearlimit
  - alert: SparkQuotaExceeded
    expr: max by (namespace, quota) (sparkquota_condition{condition="Exceeded"}) == 1
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: "Quota {{ $labels.namespace }}/{{ $labels.quota }} is over its limit."
      runbook: docs/alerts.md#sparkquotaexceeded
  - alert: SparkQuotaUnsizableApplication
    expr: max by (namespace) (sparkquota_apps{state="unsizable"} or sparkquota_unmatched_apps{state="unsizable"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "An application in {{ $labels.namespace }} has settings that cannot be sized."
      runbook: docs/alerts.md#sparkquotaunsizableapplication
  - alert: SparkQuotaNotReady
    expr: max by (namespace, quota) (sparkquota_condition{condition="Ready"}) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Quota {{ $labels.namespace }}/{{ $labels.quota }} does not work as written."
      runbook: docs/alerts.md#sparkquotanotready
  - alert: SparkQuotaPoolNotReady
    expr: max by (pool) (sparkquota_pool_condition{condition="Ready"}) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Pool {{ $labels.pool }} does not work as written."
      runbook: docs/alerts.md#sparkquotapoolnotready
  - alert: SparkQuotaLongWait
    expr: time() - min by (namespace, quota) (sparkquota_waiting_since_seconds) > 3600
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "An application has waited over an hour in quota {{ $labels.namespace }}/{{ $labels.quota }}."
      runbook: docs/alerts.md#sparkquotalongwait
  - alert: SparkQuotaStuckApplication
    expr: time() - min by (namespace, quota) (sparkquota_stuck_since_seconds) > 300
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: "An application in quota {{ $labels.namespace }}/{{ $labels.quota }} was released, and gets nowhere."
      runbook: docs/alerts.md#sparkquotastuckapplication
  - alert: SparkQuotaUncovered
    expr: max by (namespace) (sparkquota_unmatched_apps{state="running"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Spark runs in {{ $labels.namespace }} outside any quota."
      runbook: docs/alerts.md#sparkquotauncovered
  - alert: SparkQuotaBypassed
    expr: max by (namespace, quota) (sparkquota_bypassed_pods) > 0
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: "Pods in quota {{ $labels.namespace }}/{{ $labels.quota }} started without passing the queue."
      runbook: docs/alerts.md#sparkquotabypassed
  - alert: SparkQuotaPiledUp
    expr: max by (namespace, quota) (sparkquota_condition{condition="PiledUp"}) == 1
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: "An application in quota {{ $labels.namespace }}/{{ $labels.quota }} has over 200 held pods."
      runbook: docs/alerts.md#sparkquotapiledup
  - alert: SparkQuotaGatewayGaveUp
    # The Spark operators' timeouts are warned of at apply, and their drivers are mostly deleted by hand.
    expr: >-
      sum by (namespace, quota, gateway) (
        increase(sparkquota_abandoned_drivers_total{gateway!~"unknown|apache|kubeflow-schedule"}[10m])) > 0
    labels: {severity: warning}
    annotations:
      summary: "A driver from {{ $labels.gateway }} was deleted while it waited in quota {{ $labels.namespace }}/{{ $labels.quota }}."
      runbook: docs/alerts.md#sparkquotagatewaygaveup
  - alert: SparkQuotaNotEnforcing
    expr: max by (namespace, quota) (sparkquota_condition{condition="Enforcing"}) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Quota {{ $labels.namespace }}/{{ $labels.quota }} asks for enforcement, which is not in place."
      runbook: docs/alerts.md#sparkquotanotenforcing
  - alert: SparkQuotaOverlapsResourceQuota
    expr: max by (namespace) (sparkquota_condition{condition="Overlap"}) == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "A ResourceQuota in {{ $labels.namespace }} can fail the jobs that SparkQuota holds."
      runbook: docs/alerts.md#sparkquotaoverlapsresourcequota
  - alert: SparkQuotaStarved
    expr: max by (namespace, quota) (sparkquota_condition{condition="Starved"}) == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Quota {{ $labels.namespace }}/{{ $labels.quota }} is not getting its share of its pool."
      runbook: docs/alerts.md#sparkquotastarved
  - alert: SparkQuotaBudgetSpent
    expr: max by (namespace, quota) (sparkquota_condition{condition="BudgetSpent"}) == 1
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: "Quota {{ $labels.namespace }}/{{ $labels.quota }} has spent its budget."
      runbook: docs/alerts.md#sparkquotabudgetspent
  - alert: SparkQuotaBudgetRunningOut
    # The pace is that of the last day, so that a nightly job counts once. A daily budget goes by the last hour.
    expr: >-
      (
        max by (namespace, quota, resource) (sparkquota_budget_hours{kind="allowed"})
        - max by (namespace, quota, resource) (sparkquota_budget_hours{kind="consumed"}) > 0
      ) < (
        max by (namespace, quota, resource) (rate(sparkquota_consumed_hours_total[1h]))
        and on (namespace, quota) sparkquota_budget_period_end_seconds - sparkquota_budget_period_start_seconds < 2 * 86400
        or (
          max by (namespace, quota, resource) (sparkquota_consumed_hours_total)
          - min by (namespace, quota, resource) (min_over_time(sparkquota_consumed_hours_total[1d]))
        ) / 86400
      ) * on (namespace, quota) group_left () (max by (namespace, quota) (sparkquota_budget_period_end_seconds) - time())
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "At its pace, quota {{ $labels.namespace }}/{{ $labels.quota }} will spend its {{ $labels.resource }} budget before the period ends."
      runbook: docs/alerts.md#sparkquotabudgetrunningout
  - alert: SparkQuotaHistoryFailing
    expr: max(sparkquota_history_failing_namespaces) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "History cannot be stored as it should be. The operator's log names the objects."
      runbook: docs/alerts.md#sparkquotahistoryfailing
  - alert: SparkQuotaOperatorAbsent
    expr: absent(sparkquota_leader == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "No SparkQuota operator leads; figures are old and held pods stay held."
      runbook: docs/alerts.md#sparkquotaoperatorabsent
  - alert: SparkQuotaStale
    expr: max by (watch) (sparkquota_watch_stale_seconds) > 60
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "The operator cannot watch {{ $labels.watch }}, so its figures are old."
      runbook: docs/alerts.md#sparkquotastale
  - alert: SparkQuotaWritesFailing
    expr: sum by (kind) (rate(sparkquota_write_errors_total[5m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The operator keeps failing to write: {{ $labels.kind }}."
      runbook: docs/alerts.md#sparkquotawritesfailing
