{{- if .Values.enforcement.enabled }}
{{- $operator := printf "request.userInfo.username == '%s'" (include "sparkquota.user" .) }}
# A boost or a cap names whoever set it. Whoever is only on call may change nothing but those, and the pause.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sparkquota-controls
  labels: {{ include "sparkquota.labels" . }}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [sparkquota.io], apiVersions: ["*"], operations: [UPDATE], resources: [sparkquotas, sparkquotapools]}]
  variables:
  - {name: spec, expression: "dyn(object).?spec.orValue({})"}
  - {name: old, expression: "dyn(oldObject).?spec.orValue({})"}
  - name: rights
    expression: "authorizer.group('sparkquota.io').resource(request.resource.resource).namespace(request.?namespace.orValue(''))"
  validations:
  - expression: >-
      ['boosts', 'caps'].all(field, variables.spec[?field].orValue({}).all(id,
        variables.spec[field][id].by == request.userInfo.username
        || variables.spec[?field][?id] == variables.old[?field][?id]))
    message: In spec.boosts and spec.caps, by must be your own name. `kubectl sparkquota boost` and `cap` fill it in.
    reason: Forbidden
  - expression: >-
      ([variables.spec, variables.old].all(spec, spec.all(field,
          field in ['pause', 'boosts', 'caps'] || variables.spec[?field] == variables.old[?field]))
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?annotations == oldObject.metadata.?annotations
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences)
      || !variables.rights.check('on-call').allowed() || variables.rights.check('update').allowed()
    message: The role sparkquota-on-call may change only spec.pause, spec.boosts and spec.caps.
    reason: Forbidden
---
{{ include "sparkquota.binding" "sparkquota-controls" }}
---
# These two confine the rights that maxWaitSeconds and maxRunSeconds need.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sparkquota-endings
  labels: {{ include "sparkquota.labels" . }}
spec:
  matchConstraints:
    resourceRules:
    {{- range (.Files.Get "files/launchers.yaml" | fromYaml).kinds }}
    - {apiGroups: [{{ .group }}], apiVersions: ["*"], operations: [UPDATE, DELETE], resources: [{{ .plural }}]}
    {{- end }}
  matchConditions: [{name: the-operator, expression: "{{ $operator }}"}]
  validations:
  - expression: "namespaceObject.metadata.?labels[?'sparkquota.io/enforce'].orValue('') == 'true'"
    message: SparkQuota may end applications only in an enforcing namespace.
    reason: Forbidden
  # Our own admission may add to applicationTolerations.
  - expression: >-
      request.operation == 'DELETE' || (
        [dyn(object), dyn(oldObject)].all(app,
          app.spec.all(field, field in ['suspend', 'applicationTolerations'] || dyn(object).spec[?field] == dyn(oldObject).spec[?field])
          && app.metadata.?annotations.orValue({}).all(key,
            key == 'sparkquota.io/ended' || object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key]))
        && object.metadata.?labels == oldObject.metadata.?labels)
    message: SparkQuota may only suspend an application.
    reason: Forbidden
---
{{ include "sparkquota.binding" "sparkquota-endings" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sparkquota-deletions
  labels: {{ include "sparkquota.labels" . }}
spec:
  matchConstraints:
    objectSelector: {matchExpressions: [{key: spark-role, operator: DoesNotExist}]}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}]
  matchConditions: [{name: the-operator, expression: "{{ $operator }}"}]
  validations:
  - expression: "false"
    message: SparkQuota may delete only Spark's pods.
    reason: Forbidden
---
{{ include "sparkquota.binding" "sparkquota-deletions" }}
{{- end }}
