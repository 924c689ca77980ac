{{- $launchers := (.Files.Get "files/launchers.yaml" | fromYaml).kinds }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sparkquota
  namespace: {{ .Release.Namespace }}
  labels: {{ include "sparkquota.labels" . }}
  # Terminating replicas help to uninstall, and their tokens end with it. What is left has no rights.
  annotations: {helm.sh/resource-policy: keep}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sparkquota
  labels: {{ include "sparkquota.labels" . }}
rules:
- {apiGroups: [""], resources: [pods, nodes, namespaces], verbs: [list, watch]}
- {apiGroups: [sparkquota.io], resources: [sparkquotas, sparkquotapools, sparkquotatemplates], verbs: [list, watch]}
# For the quotas of templates.
- {apiGroups: [sparkquota.io], resources: [sparkquotas], verbs: [create, patch, delete]}
- {apiGroups: [sparkquota.io], resources: [sparkquotatemplates/status], verbs: [patch]}
- {apiGroups: [sparkquota.io], resources: [sparkquotas/status, sparkquotapools/status], verbs: [update]}
- {apiGroups: [sparkquota.io], resources: [sparkquotahistories, sparkquotaarchives], verbs: [get, list, create, update, delete]}
- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
{{- range $launchers }}
- {apiGroups: [{{ .group }}], resources: [{{ .plural }}], verbs: [list, watch]}
{{- end }}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- if .Values.enforcement.enabled }}
# Admission policies confine both kinds of patch to our own gate, stamps and label.
- {apiGroups: [""], resources: [pods], verbs: [get, patch]}
- {apiGroups: [""], resources: [namespaces], verbs: [patch]}
# For maxWaitSeconds and maxRunSeconds. Admission policies confine these too.
- {apiGroups: [""], resources: [pods], verbs: [delete]}
{{- range $launchers }}{{ if .runs }}
- {apiGroups: [{{ .group }}], resources: [{{ .plural }}], verbs: [patch, delete]}
{{- end }}{{ end }}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
# A bare spark-submit's executor size is in its driver's ConfigMap.
- {apiGroups: [""], resources: [configmaps], verbs: [get]}
- {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [sparkquota]
  verbs: [get{{ if not .Values.webhook.certManager.enabled }}, list, watch, patch{{ end }}]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingadmissionpolicies, mutatingadmissionpolicybindings]
  resourceNames: [sparkquota-gate]
  verbs: [get]
{{ include "sparkquota.openShiftRule" . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sparkquota
  labels: {{ include "sparkquota.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sparkquota}
subjects: [{kind: ServiceAccount, name: sparkquota, namespace: {{ .Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sparkquota
  namespace: {{ .Release.Namespace }}
  labels: {{ include "sparkquota.labels" . }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sparkquota], verbs: [get, update]}
{{- if .Values.enforcement.enabled }}
- {apiGroups: [""], resources: [secrets], resourceNames: [sparkquota-webhook], verbs: [get, update]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sparkquota
  namespace: {{ .Release.Namespace }}
  labels: {{ include "sparkquota.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sparkquota}
subjects: [{kind: ServiceAccount, name: sparkquota, namespace: {{ .Release.Namespace }}}]
---
# Tenants may read their quotas and their history. Nothing grants them writing.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sparkquota-view
  labels:
    app.kubernetes.io/name: sparkquota
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
- {apiGroups: [sparkquota.io], resources: [sparkquotas, sparkquotapools, sparkquotatemplates, sparkquotahistories, sparkquotaarchives], verbs: [get, list, watch]}
---
# Bind it to a gateway, such as Airflow, that submits on behalf of the user it names in sparkquota.io/user.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sparkquota-delegate
  labels: {{ include "sparkquota.labels" . }}
rules:
- {apiGroups: [sparkquota.io], resources: [sparkquotas], verbs: [delegate]}
{{- if .Values.enforcement.enabled }}
---
# To look, boost, cap, pause and resume. The verb on-call has an admission policy refuse every other edit.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sparkquota-on-call
  labels: {{ include "sparkquota.labels" . }}
rules:
- {apiGroups: [sparkquota.io], resources: [sparkquotas, sparkquotapools], verbs: [get, list, watch, patch, on-call]}
- {apiGroups: [sparkquota.io], resources: [sparkquotatemplates, sparkquotahistories, sparkquotaarchives], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods, nodes, namespaces, events], verbs: [get, list, watch]}
{{- range $launchers }}
- {apiGroups: [{{ .group }}], resources: [{{ .plural }}], verbs: [get, list, watch]}
{{- end }}
- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sparkquota], verbs: [get, list]}
{{- end }}
{{- if .Values.rbac.everyoneReadsPools }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sparkquota-view-pools
  labels: {{ include "sparkquota.labels" . }}
rules:
- {apiGroups: [sparkquota.io], resources: [sparkquotapools], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sparkquota-view-pools
  labels: {{ include "sparkquota.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sparkquota-view-pools}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}]
{{- end }}
