{{- $version := include "sparkquota.gatePolicyVersion" . }}
{{- if and .Values.enforcement.enabled $version }}
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: sparkquota-gate
  labels: {{ include "sparkquota.labels" . }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    {{ include "sparkquota.enforcing" . }}
    objectSelector: {matchExpressions: [{key: spark-role, operator: In, values: [driver, executor]}]}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  mutations:
  # The API server refuses a gate on a pod that names its node.
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        (has(object.spec.nodeName) || object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'sparkquota.io/admission') ? []
          : has(object.spec.schedulingGates)
          ? [JSONPatch{op: 'add', path: '/spec/schedulingGates/-', value: {'name': 'sparkquota.io/admission'}}]
          : [JSONPatch{op: 'add', path: '/spec/schedulingGates', value: [{'name': 'sparkquota.io/admission'}]}])
        + (object.metadata.labels['spark-role'] == 'driver' && {{ include "sparkquota.delegated" . }} ? []
          : has(object.metadata.annotations)
          ? [JSONPatch{op: 'add', path: '/metadata/annotations/sparkquota.io~1user', value: request.userInfo.username}]
          : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {'sparkquota.io/user': request.userInfo.username}}])
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata: {name: sparkquota-gate}
spec: {policyName: sparkquota-gate}
{{- end }}
