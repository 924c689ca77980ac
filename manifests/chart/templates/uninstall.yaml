{{- if .Values.enforcement.enabled }}
{{- $hook := "helm.sh/hook: post-delete, helm.sh/hook-delete-policy: 'before-hook-creation,hook-succeeded'" }}
# Once the operator and its gate are gone, this releases what they held.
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
- {apiGroups: [sparkquota.io], resources: [sparkquotas], verbs: [release]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sparkquota-uninstall
  annotations: { {{- $hook -}} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sparkquota-uninstall}
subjects: [{kind: ServiceAccount, name: sparkquota-uninstall, namespace: {{ .Release.Namespace }}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sparkquota-uninstall
  namespace: {{ .Release.Namespace }}
  annotations: { {{- $hook }}, helm.sh/hook-weight: "1"}
spec:
  template:
    spec:
      serviceAccountName: sparkquota-uninstall
      restartPolicy: OnFailure
      {{- include "sparkquota.pod" . | nindent 6 }}
        args: [uninstall]
{{- end }}
