{{- if .Values.enforcement.enabled }}
{{- $operator := printf "request.userInfo.username == '%s'" (include "sparkquota.user" .) }}
{{- $admin := include "sparkquota.may" "release" }}
{{- $stamps := "['sparkquota.io/quota', 'sparkquota.io/floor', 'sparkquota.io/released', 'sparkquota.io/order', 'sparkquota.io/lent', 'sparkquota.io/lifted', 'sparkquota.io/executors']" }}
{{- $namespaceNotes := "['sparkquota.io/enforced-since', 'sparkquota.io/quotas', 'sparkquota.io/quota-labels']" }}
{{- /* The API server converts a pod three times for a policy's validations, and once for its match conditions. So in the
policies on pods, a match condition lets the common request through. */}}
# Stamps count only on a pod that is not held, and a user's name only on one that queued. Admission gates a pod and names
# its user together, so this refuses only forgeries that missed it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sparkquota-new-pods
  labels: {{ include "sparkquota.labels" . }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    {{ include "sparkquota.enforcing" . }}
    objectSelector: {matchExpressions: [{key: spark-role, operator: Exists}]}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  matchConditions:
  - name: annotated-by-its-author
    expression: >-
      object.metadata.?annotations[?'sparkquota.io/quota'].hasValue()
      || object.metadata.?annotations[?'sparkquota.io/lifted'].hasValue()
      || object.metadata.?annotations[?'sparkquota.io/user'].orValue(request.userInfo.username) != request.userInfo.username
  variables:
  - {name: held, expression: "object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'sparkquota.io/admission')"}
  validations:
  - expression: >-
      !object.metadata.?annotations[?'sparkquota.io/quota'].hasValue() || variables.held || {{ $admin }}
    message: The annotation sparkquota.io/quota is written by SparkQuota alone; remove it.
    reason: Forbidden
  - expression: >-
      !object.metadata.?annotations[?'sparkquota.io/lifted'].hasValue() || variables.held || {{ $admin }}
    message: The annotation sparkquota.io/lifted is written by SparkQuota alone; remove it.
    reason: Forbidden
  - expression: >-
      object.metadata.?annotations[?'sparkquota.io/user'].orValue(request.userInfo.username) == request.userInfo.username
      || !variables.held
      || {{ include "sparkquota.may" "delegate" }}
    message: Naming another user in sparkquota.io/user takes the ClusterRole sparkquota-delegate.
    reason: Forbidden
---
{{ include "sparkquota.binding" "sparkquota-new-pods" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sparkquota-pod-edits
  labels: {{ include "sparkquota.labels" . }}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}]
  matchConditions:
  - name: a-spark-pod-or-more-than-a-release
    expression: >-
      !({{ $operator }})
      ? object.metadata.?labels[?'spark-role'].hasValue() || oldObject.metadata.?labels[?'spark-role'].hasValue()
      : !((object.spec.?schedulingGates.orValue([]).map(g, g.name)
            == oldObject.spec.?schedulingGates.orValue([]).map(g, g.name).filter(name, name != 'sparkquota.io/admission')
          || object.spec.?schedulingGates == oldObject.spec.?schedulingGates)
        && (object.metadata.?labels == oldObject.metadata.?labels
          || (object.metadata.?labels[?'spark-role'].hasValue()
            && [object, oldObject].all(pod, pod.metadata.?labels.orValue({}).all(key,
              key in ['sparkquota.io/waiting', 'sparkquota.io/waiting-in']
              || object.metadata.?labels[?key] == oldObject.metadata.?labels[?key]
              || (key == 'spark-exec-id' && object.metadata.labels['spark-role'] == 'executor')))))
        && [object, oldObject].all(pod, pod.metadata.?annotations.orValue({}).all(key,
          key in {{ $stamps }} || object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key]
          || key == 'openshift.io/scc' || key.startsWith('security.openshift.io/')))
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.spec.containers.map(c, c.image) == oldObject.spec.containers.map(c, c.image)
        && object.spec.?initContainers.orValue([]).map(c, c.image) == oldObject.spec.?initContainers.orValue([]).map(c, c.image)
        && object.spec.?activeDeadlineSeconds == oldObject.spec.?activeDeadlineSeconds
        && object.spec.?tolerations == oldObject.spec.?tolerations
        && object.spec.?nodeSelector == oldObject.spec.?nodeSelector
        && object.spec.?affinity == oldObject.spec.?affinity)
  variables:
  - {name: operator, expression: "{{ $operator }}"}
  - name: tenant
    expression: >-
      !variables.operator && namespaceObject.metadata.?labels[?'sparkquota.io/enforce'].orValue('') == 'true'
  - {name: admin, expression: "{{ $admin }}"}
  - {name: gates, expression: "object.spec.?schedulingGates.orValue([]).map(g, g.name)"}
  - {name: oldGates, expression: "oldObject.spec.?schedulingGates.orValue([]).map(g, g.name)"}
  - {name: notes, expression: "object.metadata.?annotations.orValue({})"}
  - {name: oldNotes, expression: "oldObject.metadata.?annotations.orValue({})"}
  - {name: labels, expression: "object.metadata.?labels.orValue({})"}
  - {name: oldLabels, expression: "oldObject.metadata.?labels.orValue({})"}
  - {name: held, expression: "'sparkquota.io/admission' in variables.oldGates"}
  validations:
  - expression: "!variables.tenant || !variables.held || 'sparkquota.io/admission' in variables.gates || variables.admin"
    message: Only SparkQuota lifts its gate. `kubectl sparkquota explain` says why the pod waits.
    reason: Forbidden
  - expression: >-
      !variables.tenant
      || ({{ $stamps }} + ['sparkquota.io/user']).all(key, variables.notes[?key] == variables.oldNotes[?key])
      || variables.admin
    message: SparkQuota's stamps, and the annotation sparkquota.io/user, cannot be changed.
    reason: Forbidden
  - expression: >-
      !variables.tenant
      {{- $launchers := .Files.Get "files/launchers.yaml" | fromYaml }}
      || ({{ concat (list "spark-role" "spark-exec-resourceprofile-id") $launchers.nameLabels | toJson }}
        {{- range $launchers.sharedNameLabels }}
          + ([variables.labels, variables.oldLabels].exists(labels, labels[?'{{ .key }}'].orValue('') == '{{ .value }}')
            ? ['{{ .key }}', '{{ .label }}'] : [])
        {{- end }})
        .all(key, variables.labels[?key] == variables.oldLabels[?key])
      || variables.admin
    message: The labels that make a pod part of a Spark application cannot be changed under an enforcing SparkQuota.
    reason: Forbidden
  - expression: >-
      !variables.tenant
      || object.metadata.?ownerReferences.orValue([]).filter(owner, owner.kind == 'Pod').map(owner, owner.uid)
        in [[], oldObject.metadata.?ownerReferences.orValue([]).filter(owner, owner.kind == 'Pod').map(owner, owner.uid)]
      || variables.labels[?'spark-role'].orValue('') != 'executor' || variables.admin
    message: An executor is charged with the pod that owns it, and cannot be given to another.
    reason: Forbidden
  - expression: >-
      !variables.tenant || !variables.held
      || namespaceObject.metadata.?annotations[?'sparkquota.io/quota-labels'].orValue('').split(',')
        .all(key, variables.labels[?key] == variables.oldLabels[?key])
      || variables.admin
    message: The labels of a held pod that choose its SparkQuota or its user cannot be changed.
    reason: Forbidden
  - expression: "!variables.operator"
    message: SparkQuota may only lift its own gate, write its own stamps, and hide an executor's id to evict it.
    reason: Forbidden
---
{{ include "sparkquota.binding" "sparkquota-pod-edits" }}
---
# A leader that froze with a release in hand may send it after another has taken over. Each release names its lease
# and term. The API server may go on caching a lease that was deleted, so only terms of one lease are compared.
# The lease is labelled for as long as an earlier leader may still write; at other times this policy costs nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sparkquota-fence
  labels: {{ include "sparkquota.labels" . }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: coordination.k8s.io/v1, kind: Lease}
  matchConstraints:
    {{ include "sparkquota.enforcing" . }}
    objectSelector: {matchExpressions: [{key: spark-role, operator: Exists}]}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}]
  matchConditions:
  - name: an-earlier-term
    expression: >-
      dyn(request).options.?fieldManager.orValue('').startsWith('sparkquota:' + dyn(params.metadata).uid + ':')
      && int(dyn(request).options.fieldManager.split(':')[2]) < params.spec.leaseTransitions
  validations:
  - expression: "false"
    message: This release is from a leader whose term is over.
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: sparkquota-fence}
spec:
  policyName: sparkquota-fence
  validationActions: [Deny]
  paramRef:
    namespace: {{ .Release.Namespace }}
    selector: {matchExpressions: [{key: sparkquota.io/fenced-until, operator: Exists}]}
    parameterNotFoundAction: Allow
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sparkquota-applications
  labels: {{ include "sparkquota.labels" . }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    {{ include "sparkquota.enforcing" . }}
    resourceRules:
    {{- include "sparkquota.launcherRules" . | nindent 4 }}
  variables:
  - {name: user, expression: "object.metadata.?annotations[?'sparkquota.io/user']"}
  validations:
  - expression: >-
      (oldObject == null ? variables.user.orValue(request.userInfo.username) == request.userInfo.username
        : !variables.user.hasValue() || variables.user == oldObject.metadata.?annotations[?'sparkquota.io/user'])
      || {{ include "sparkquota.may" "delegate" }}
    message: Naming another user in sparkquota.io/user takes the ClusterRole sparkquota-delegate.
    reason: Forbidden
---
{{ include "sparkquota.binding" "sparkquota-applications" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sparkquota-namespaces
  labels: {{ include "sparkquota.labels" . }}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [namespaces]}]
  variables:
  - {name: operator, expression: "{{ $operator }}"}
  - {name: labels, expression: "object.metadata.?labels.orValue({})"}
  - {name: oldLabels, expression: "oldObject.metadata.?labels.orValue({})"}
  - {name: notes, expression: "object.metadata.?annotations.orValue({})"}
  - {name: oldNotes, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
  - expression: >-
      variables.operator
      || (variables.labels[?'sparkquota.io/enforce'] == variables.oldLabels[?'sparkquota.io/enforce']
        && {{ $namespaceNotes }}.all(key, variables.notes[?key] == variables.oldNotes[?key]))
      || authorizer.group('sparkquota.io').resource('sparkquotas').namespace(object.metadata.name).check('release').allowed()
    message: The label sparkquota.io/enforce and its annotations follow the namespace's SparkQuotas, and cannot be changed.
    reason: Forbidden
  - expression: >-
      !variables.operator || (
        (variables.labels.map(key, key) + variables.oldLabels.map(key, key))
          .all(key, key == 'sparkquota.io/enforce' || variables.labels[?key] == variables.oldLabels[?key])
        && (variables.notes.map(key, key) + variables.oldNotes.map(key, key))
          .all(key, key in {{ $namespaceNotes }} || variables.notes[?key] == variables.oldNotes[?key])
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences)
    message: SparkQuota may only change its own label and annotations.
    reason: Forbidden
---
{{ include "sparkquota.binding" "sparkquota-namespaces" }}
{{- end }}
