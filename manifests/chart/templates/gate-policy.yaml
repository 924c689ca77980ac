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
    resourceRules:
    {{- include "sparkquota.newPodsAndProbes" . | nindent 4 }}
  mutations:
  # The API server refuses a gate on a pod that names its node.
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        request.kind.kind == 'Event'
        ? [JSONPatch{op: 'add', path: '/metadata/annotations', value: {'sparkquota.io/gated-by': 'policy'}}]
        : (has(object.spec.nodeName) || object.spec.?schedulingGates.orValue([]).exists(g, g.name == 'sparkquota.io/admission') ? []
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
---
# This gate holds drivers even while the webhook is down, so the Apache operator's start timeouts must be lifted then too.
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: sparkquota-timeouts
  labels: {{ include "sparkquota.labels" . }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    {{ include "sparkquota.enforcing" . }}
    resourceRules: [{apiGroups: [spark.apache.org], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [sparkapplications]}]
  matchConditions: [{name: spec-changed, expression: "oldObject == null || object.?spec != oldObject.?spec"}]
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        (has(object.spec.applicationTolerations) ? [] : [JSONPatch{op: 'add', path: '/spec/applicationTolerations', value: {}}])
        + (object.spec.?applicationTolerations.?applicationTimeoutConfig.hasValue() ? []
          : [JSONPatch{op: 'add', path: '/spec/applicationTolerations/applicationTimeoutConfig', value: {}}])
        + ['driverStartTimeoutMillis', 'driverReadyTimeoutMillis', 'executorStartTimeoutMillis']
          .filter(name, !(name in object.spec.?applicationTolerations.?applicationTimeoutConfig.orValue({})))
          .map(name, JSONPatch{op: 'add', path: '/spec/applicationTolerations/applicationTimeoutConfig/' + name, value: 0})
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata: {name: sparkquota-timeouts}
spec: {policyName: sparkquota-timeouts}
{{- if dig "sparkDefaults" true .Values.enforcement }}
{{- $defaults := .Files.Get "files/spark-defaults.yaml" | fromYaml }}
---
# The ConfigMap is immutable, and Spark's operators apply it again. So an edit gets the defaults exactly if it had them.
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: sparkquota-defaults
  labels: {{ include "sparkquota.labels" . }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    {{ include "sparkquota.enforcing" . }}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}]
  matchConditions:
  - name: a-drivers-settings-without-them
    expression: >-
      {{ include "sparkquota.driverSettings" . }}
      && !object.data['spark.properties'].startsWith('{{ $defaults.header }}')
      && (oldObject == null || oldObject.?data[?'spark.properties'].orValue('').startsWith('{{ $defaults.header }}'))
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        [JSONPatch{op: 'replace', path: '/data/spark.properties', value: '{{ $defaults.header }}\n'
        {{- range $defaults.settings }}
        + ({{ toJson .unless }}.exists(word, object.data['spark.properties'].contains(word)) ? '' : '{{ .line }}\n')
        {{- end }}
        + object.data['spark.properties']}]
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata: {name: sparkquota-defaults}
spec: {policyName: sparkquota-defaults}
{{- end }}
{{- end }}
