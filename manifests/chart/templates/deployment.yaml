apiVersion: apps/v1
kind: Deployment
metadata:
  name: sparkquota
  namespace: {{ .Release.Namespace }}
  labels: {{ include "sparkquota.labels" . }}
spec:
  replicas: {{ .Values.replicas }}
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  selector: {matchLabels: {app.kubernetes.io/name: sparkquota}}
  template:
    metadata:
      labels: {{ include "sparkquota.labels" . }}
    spec:
      serviceAccountName: sparkquota
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector: {matchLabels: {app.kubernetes.io/name: sparkquota}}
      {{- include "sparkquota.pod" . | nindent 6 }}
        args:
        - {{ printf "--metrics-addr=%s:8080" .Values.listenAddress | quote }}
        - --log-format={{ .Values.logFormat }}
        {{- if .Values.enforcement.enabled }}
        - {{ printf "--webhook-addr=%s:%v" .Values.listenAddress .Values.webhook.port | quote }}
        - --linger-seconds=5
        {{- if .Values.webhook.certManager.enabled }}
        - --external-certificate
        {{- end }}
        {{- else }}
        - --report-only
        {{- end }}
        env:
        - {name: SPARKQUOTA_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: SPARKQUOTA_IDENTITY, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        ports:
        - {name: metrics, containerPort: 8080}
        {{- if .Values.enforcement.enabled }}
        - {name: webhook, containerPort: {{ .Values.webhook.port }}}
        {{- end }}
        readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 2, timeoutSeconds: 5}
        livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 10, timeoutSeconds: 5}
---
apiVersion: v1
kind: Service
metadata:
  name: sparkquota
  namespace: {{ .Release.Namespace }}
  labels: {{ include "sparkquota.labels" . }}
spec:
  selector: {app.kubernetes.io/name: sparkquota}
  ports:
  - {name: metrics, port: 8080, targetPort: metrics}
  {{- if .Values.enforcement.enabled }}
  - {name: webhook, port: 443, targetPort: webhook}
  {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sparkquota
  namespace: {{ .Release.Namespace }}
  labels: {{ include "sparkquota.labels" . }}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app.kubernetes.io/name: sparkquota}}
