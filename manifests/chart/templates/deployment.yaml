apiVersion: apps/v1
kind: Deployment
metadata:
  name: sparkquota
  namespace: {{ .Release.Namespace }}
  labels: {{ include "sparkquota.labels" . }}
spec:
  replicas: {{ .Values.replicas }}
  {{- /* On the host's network, an old replica may have to give up its ports before a new one fits anywhere. */}}
  strategy: {rollingUpdate: {maxUnavailable: {{ if .Values.hostNetwork }}1{{ else }}0{{ end }}, maxSurge: 1}}
  selector: {matchLabels: {app.kubernetes.io/name: sparkquota}}
  template:
    metadata:
      labels: {{ merge (include "sparkquota.labels" . | fromYaml) (.Values.podLabels | default dict) | toJson }}
      {{- /* Its account may use any of OpenShift's constraints, and its own pods need only the least. */}}
      {{- $constraints := dict "openshift.io/required-scc" (.Values.hostNetwork | default false | ternary "hostnetwork-v2" "restricted-v2") }}
      annotations: {{ mergeOverwrite $constraints (.Values.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: sparkquota
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector: {matchLabels: {app.kubernetes.io/name: sparkquota}}
      {{- include "sparkquota.pod" . | nindent 6 }}
        args:
        - {{ printf "--metrics-addr=%s:%s" .Values.listenAddress (include "sparkquota.metricsPort" .) | quote }}
        - --log-format={{ .Values.logFormat }}
        - --log-level={{ .Values.logLevel | default "info" }}
        - --history-mib={{ (.Values.history).maxMiB | default 64 }}
        {{- if .Values.enforcement.enabled }}
        - {{ printf "--webhook-addr=%s:%s" .Values.listenAddress (include "sparkquota.webhookPort" .) | quote }}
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
        {{- range .Values.extraEnv }}
        - {{ toJson . }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: {{ include "sparkquota.metricsPort" . }}}
        {{- if .Values.enforcement.enabled }}
        - {name: webhook, containerPort: {{ include "sparkquota.webhookPort" . }}}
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
{{- if (.Values.networkPolicy).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sparkquota
  namespace: {{ .Release.Namespace }}
  labels: {{ include "sparkquota.labels" . }}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/name: sparkquota}}
  policyTypes: [Ingress, Egress]
  # The API server is no pod, and its address and port differ between clusters, so no selector names it.
  egress: [{}]
  ingress:
  - ports: [{port: metrics}]
    {{- with .Values.networkPolicy.metricsFrom }}
    from: {{ toJson . }}
    {{- end }}
  {{- if .Values.enforcement.enabled }}
  - ports: [{port: webhook}]
  {{- end }}
{{- end }}
