{{- define "sparkquota.webhook" -}}
{{- $chart := index . 0 -}}
sideEffects: None
# An operator that is down must not refuse a job.
failurePolicy: Ignore
timeoutSeconds: {{ $chart.Values.webhook.timeoutSeconds }}
{{ include "sparkquota.enforcing" . }}
{{ include "sparkquota.webhookClient" . }}
{{- end }}

{{- define "sparkquota.webhookClient" -}}
{{- $chart := index . 0 }}{{ $path := index . 1 -}}
admissionReviewVersions: [v1]
clientConfig:
  {{- if $chart.Values.webhook.url }}
  url: {{ $chart.Values.webhook.url }}{{ $path }}
  {{- else }}
  service: {name: sparkquota, namespace: {{ $chart.Release.Namespace }}, path: {{ $path }}}
  {{- end }}
{{- end }}

{{- define "sparkquota.webhookMetadata" -}}
metadata:
  name: sparkquota
  labels: {{ include "sparkquota.labels" . }}
  annotations:
    # Otherwise AKS rewrites each namespaceSelector, and Helm 4 then fails every upgrade with a conflict.
    admissions.enforcer/disabled: "true"
    {{- if .Values.webhook.certManager.enabled }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/sparkquota-webhook
    {{- end }}
{{- end }}

{{- if .Values.enforcement.enabled }}
{{- $delegated := include "sparkquota.delegated" . }}
{{- $liftable := "oldObject == null || (request.kind.group == 'spark.apache.org' && object.?spec != oldObject.?spec)" }}
{{- $newPods := "rules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}]" }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "sparkquota.webhookMetadata" . }}
webhooks:
{{- if not (include "sparkquota.gatePolicyVersion" .) }}
# Executors are most of the pods, so they are spared the cost of a match condition.
- name: pods.executors.sparkquota.io
  {{- include "sparkquota.webhook" (list . "/mutate") | nindent 2 }}
  rules:
  {{- include "sparkquota.newPodsAndProbes" . | nindent 2 }}
  objectSelector: {matchLabels: {spark-role: executor}}
- name: pods.drivers.sparkquota.io
  {{- include "sparkquota.webhook" (list . "/mutate") | nindent 2 }}
  {{ $newPods }}
  objectSelector: {matchLabels: {spark-role: driver}}
  matchConditions: [{name: own, expression: "!{{ $delegated }}"}]
- name: pods.delegated.sparkquota.io
  {{- include "sparkquota.webhook" (list . "/mutate/delegated") | nindent 2 }}
  {{ $newPods }}
  objectSelector: {matchLabels: {spark-role: driver}}
  matchConditions: [{name: delegated, expression: "{{ $delegated }}"}]
{{- if dig "sparkDefaults" true .Values.enforcement }}
- name: settings.sparkquota.io
  {{- include "sparkquota.webhook" (list . "/mutate/settings") | nindent 2 }}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}]
  matchConditions: [{name: a-drivers-settings, expression: "{{ include "sparkquota.driverSettings" . }}"}]
{{- end }}
{{- end }}
- name: applications.own.sparkquota.io
  {{- include "sparkquota.webhook" (list . "/mutate") | nindent 2 }}
  rules:
  {{- include "sparkquota.launcherRules" . | nindent 2 }}
  matchConditions:
  - {name: own, expression: "!{{ $delegated }}"}
  - name: new-edited-or-renamed
    expression: >-
      {{ $liftable }} ||
      object.metadata.?annotations[?'sparkquota.io/user'] != oldObject.metadata.?annotations[?'sparkquota.io/user']
- name: applications.delegated.sparkquota.io
  {{- include "sparkquota.webhook" (list . "/mutate/delegated") | nindent 2 }}
  rules:
  {{- include "sparkquota.launcherRules" . | nindent 2 }}
  matchConditions: [{name: delegated, expression: "({{ $liftable }}) && {{ $delegated }}"}]
---
# Validating, so that it sees an application after the Spark operator's own defaults.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ include "sparkquota.webhookMetadata" . }}
webhooks:
- name: applications.sparkquota.io
  {{- include "sparkquota.webhook" (list . "/validate") | nindent 2 }}
  rules:
  {{- include "sparkquota.launcherRules" . | nindent 2 }}
  matchConditions: [{name: spec-changed, expression: "oldObject == null || object.?spec != oldObject.?spec"}]
# It only warns, and a namespace's first quota comes before its label.
- name: quotas.sparkquota.io
  {{- include "sparkquota.webhookClient" (list . "/validate") | nindent 2 }}
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 2
  rules:
  - {apiGroups: [sparkquota.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [sparkquotas, sparkquotapools]}
# A resize cannot wait behind a gate. Refusing one leaves the pod running as it is, so this one fails closed.
- name: resizes.sparkquota.io
  {{- include "sparkquota.webhookClient" (list . "/validate") | nindent 2 }}
  sideEffects: NoneOnDryRun
  failurePolicy: Fail
  timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
  {{ include "sparkquota.enforcing" . }}
  objectSelector: {matchExpressions: [{key: spark-role, operator: Exists}]}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/resize]}]
---
{{- if .Values.webhook.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: sparkquota-webhook
  namespace: {{ .Release.Namespace }}
  labels: {{ include "sparkquota.labels" . }}
spec:
  secretName: sparkquota-webhook
  dnsNames: [sparkquota.{{ .Release.Namespace }}.svc]
  issuerRef: {{ .Values.webhook.certManager.issuerRef | default (dict "name" "sparkquota") | toJson }}
{{- if not .Values.webhook.certManager.issuerRef }}
---
# A lasting authority, so that the old certificate stays trusted while replicas pick up a renewed one.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: sparkquota-authority, namespace: {{ .Release.Namespace }}}
spec:
  isCA: true
  commonName: sparkquota-authority
  duration: 87600h
  secretName: sparkquota-authority
  issuerRef: {name: sparkquota-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: sparkquota-self-signed, namespace: {{ .Release.Namespace }}}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: sparkquota, namespace: {{ .Release.Namespace }}}
spec: {ca: {secretName: sparkquota-authority}}
{{- end }}
{{- else }}
# The operator fills it. It is created here so that the operator needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: sparkquota-webhook
  namespace: {{ .Release.Namespace }}
  labels: {{ include "sparkquota.labels" . }}
{{- end }}
{{- end }}
