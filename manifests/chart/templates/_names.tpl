{{/* A cluster has one installation, and the operator looks its objects up by name, so names are fixed. */}}
{{- define "sparkquota.labels" -}}
{app.kubernetes.io/name: sparkquota, app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}}
{{- end }}

{{- define "sparkquota.user" -}}
system:serviceaccount:{{ .Release.Namespace }}:sparkquota
{{- end }}

{{/* `helm upgrade --reuse-values` leaves out the values that the earlier chart lacked, so their defaults are here too. */}}
{{- define "sparkquota.metricsPort" -}}
{{ (.Values.metrics).port | default 8080 }}
{{- end }}

{{/* On the host's network, the kubelet has 10250. */}}
{{- define "sparkquota.webhookPort" -}}
{{ .Values.webhook.port | default (.Values.hostNetwork | default false | ternary 9443 10250) }}
{{- end }}

{{/* The API version of MutatingAdmissionPolicy if a policy adds the gate; nothing if the webhook does. v1beta1 is never
chosen unasked: an API server can serve it and, with the feature gate off, apply no policy. `helm template` knows no
kinds, so there the version of Kubernetes decides. */}}
{{- define "sparkquota.gatePolicyVersion" -}}
{{- $gate := .Values.enforcement.gate }}
{{- $served := .Capabilities.APIVersions }}
{{- $isStable := semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version }}
{{- if $served.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
{{- $isStable = false }}
{{- end }}
{{- if eq $gate "webhook" }}
{{- else if or $isStable ($served.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy") -}}
admissionregistration.k8s.io/v1
{{- else if eq $gate "policy" -}}
admissionregistration.k8s.io/v1beta1
{{- end }}
{{- end }}

{{/* The operator's probe is an event with an executor's label, sent as a dry run. */}}
{{- define "sparkquota.newPodsAndProbes" -}}
- {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
- {apiGroups: [events.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [events]}
{{- end }}

{{/* CEL: whether a ConfigMap is one that Spark made for a driver. They have no labels. */}}
{{- define "sparkquota.driverSettings" -}}
request.name.endsWith('-conf-map') && !request.name.startsWith('spark-exec-') && object.?data[?'spark.properties'].hasValue()
{{- end }}

{{/* OpenShift admits a pod anew when its gate is lifted, under the constraints that the one who lifts it may use. */}}
{{- define "sparkquota.openShiftRule" -}}
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], verbs: [use]}
{{- end }}

{{/* Only namespaces with an enforcing quota ever depend on the operator. */}}
{{- define "sparkquota.enforcing" -}}
namespaceSelector: {matchLabels: {sparkquota.io/enforce: "true"}}
{{- end }}

{{/* CEL: whether RBAC grants the requester one of our own verbs here. */}}
{{- define "sparkquota.may" -}}
authorizer.group('sparkquota.io').resource('sparkquotas').namespace(request.namespace).check('{{ . }}').allowed()
{{- end }}

{{/* CEL: whether the object names a user, and its author may do that. */}}
{{- define "sparkquota.delegated" -}}
(object.metadata.?annotations[?'sparkquota.io/user'].hasValue() && {{ include "sparkquota.may" "delegate" }})
{{- end }}

{{- define "sparkquota.launcherRules" -}}
{{- range (.Files.Get "files/launchers.yaml" | fromYaml).kinds }}
- {apiGroups: [{{ .group }}], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [{{ .plural }}]}
{{- end }}
{{- end }}

{{- define "sparkquota.binding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ . }}}
spec: {policyName: {{ . }}, validationActions: [Deny]}
{{- end }}

{{/* What the Deployment's and the uninstall Job's pods share. It passes Pod Security "restricted". */}}
{{- define "sparkquota.pod" -}}
{{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") -}}
securityContext: {{ mergeOverwrite $restricted (.Values.podSecurityContext | default dict) | toJson }}
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ . }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with .Values.affinity }}
affinity: {{ toJson . }}
{{- end }}
containers:
- name: sparkquota
  {{- if .Values.image.digest }}
  image: {{ printf "%s@%s" .Values.image.repository .Values.image.digest | quote }}
  {{- else }}
  image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
  {{- end }}
  imagePullPolicy: {{ .Values.image.pullPolicy }}
  securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
  resources: {{ toJson .Values.resources }}
{{- end }}
