{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: sparkquota
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.serviceMonitor.labels }}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: sparkquota}}
  # Without honorLabels, every series' namespace would become the operator's own.
  endpoints: [{port: metrics, honorLabels: true{{ with .Values.serviceMonitor.interval }}, interval: {{ quote . }}{{ end }}}]
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: sparkquota
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.prometheusRule.labels }}
spec:
  {{- $changes := deepCopy (.Values.prometheusRule.alerts | default dict) }}
  groups:
  - name: sparkquota
    rules:
    {{- range $rule := (.Files.Get "files/alerts.yaml" | fromYaml).groups | first | dig "rules" list }}
    {{- $change := get $changes $rule.alert | default dict }}
    {{- $_ := unset $changes $rule.alert }}
    {{- $url := printf "%s#%s" ($.Values.prometheusRule.runbookUrl | default "docs/alerts.md") (lower $rule.alert) }}
    {{- $_ := set $rule.annotations "runbook_url" $url }}
    {{- $_ := mergeOverwrite $rule.labels (pick $change "severity") }}
    {{- if dig "enabled" true $change }}
    - {{ mergeOverwrite $rule (pick $change "expr" "for") | toJson }}
    {{- end }}
    {{- end }}
  {{- if $changes }}
  {{- fail (printf "prometheusRule.alerts: there is no alert named %s" (keys $changes | join ", ")) }}
  {{- end }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sparkquota-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.dashboard.labels }}
data:
  sparkquota.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
