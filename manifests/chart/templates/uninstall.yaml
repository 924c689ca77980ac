{{- /* Where only reporting is installed, an upgrade needs the Job just if enforcement was on. `helm template` cannot
look, and so always has it. */}}
{{- $isNeeded := or .Values.enforcement.enabled (not (lookup "v1" "Namespace" "" "kube-system")) }}
{{- if not $isNeeded }}
{{- $isNeeded = lookup "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" "" "sparkquota-namespaces" }}
{{- range (lookup "v1" "Namespace" "" "").items }}
{{- $isNeeded = or $isNeeded (dig "metadata" "labels" "sparkquota.io/enforce" "" .) }}
{{- end }}
{{- end }}
{{- if $isNeeded }}
{{- $when := .Values.enforcement.enabled | ternary "post-delete" "post-upgrade,post-rollback" }}
{{- $hook := printf "helm.sh/hook: '%s', helm.sh/hook-delete-policy: 'before-hook-creation,hook-succeeded,hook-failed'" $when }}
# Once the gate is gone, this releases what it held.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sparkquota-uninstall
  namespace: {{ .Release.Namespace }}
  annotations: { {{- $hook -}} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sparkquota-uninstall
  annotations: { {{- $hook -}} }
rules:
- {apiGroups: [""], resources: [pods, namespaces], verbs: [list, patch]}
- {apiGroups: [sparkquota.io], resources: [sparkquotas], verbs: [list, release]}
- {apiGroups: [sparkquota.io], resources: [sparkquotas/status], verbs: [patch]}
{{ include "sparkquota.openShiftRule" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sparkquota-uninstall
  annotations: { {{- $hook -}} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sparkquota-uninstall}
subjects:
- {kind: ServiceAccount, name: sparkquota-uninstall, namespace: {{ .Release.Namespace }}}
{{- if .Values.enforcement.enabled }}
# The replicas that are still terminating do the same work, in case the Job's image cannot run.
- {kind: ServiceAccount, name: sparkquota, namespace: {{ .Release.Namespace }}}
{{- end }}
{{- if (.Values.networkPolicy).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sparkquota-uninstall
  namespace: {{ .Release.Namespace }}
  annotations: { {{- $hook -}} }
spec:
  podSelector: {matchLabels: {app.kubernetes.io/name: sparkquota-uninstall}}
  policyTypes: [Egress]
  egress: [{}]
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sparkquota-uninstall
  namespace: {{ .Release.Namespace }}
  annotations: { {{- $hook }}, helm.sh/hook-weight: "1"}
spec:
  activeDeadlineSeconds: {{ (.Values.uninstall).timeoutSeconds | default 120 }}
  template:
    metadata:
      {{- /* A mesh's sidecar would never end, and neither would the Job. */}}
      labels: {{ merge (dict "app.kubernetes.io/name" "sparkquota-uninstall" "sidecar.istio.io/inject" "false") (.Values.podLabels | default dict) | toJson }}
      {{- $own := dict "linkerd.io/inject" "disabled" "openshift.io/required-scc" "restricted-v2" }}
      annotations: {{ merge $own (.Values.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: sparkquota-uninstall
      restartPolicy: OnFailure
      {{- include "sparkquota.pod" . | nindent 6 }}
        args: [uninstall]
        {{- with .Values.extraEnv }}
        env: {{ toJson . }}
        {{- end }}
{{- end }}
