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
  endpoints: [{port: metrics, honorLabels: true}]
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
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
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
