# Amounts have no type in the CRDs, so that `cpu: 0.5` is accepted. This refuses the usual mistakes instead.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sparkquota-amounts
  labels: {{ include "sparkquota.labels" . }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [sparkquota.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [sparkquotas, sparkquotapools, sparkquotatemplates]}
  matchConditions:
  - {name: spec-changed, expression: "has(object.spec) && (oldObject == null || dyn(oldObject).?spec != dyn(object).?spec)"}
  variables:
  - {name: spec, expression: "dyn(object.spec).?quota.orValue(dyn(object.spec))"}
  - {name: root, expression: "dyn(object.spec).?quota.hasValue() ? 'spec.quota' : 'spec'"}
  - {name: windows, expression: "variables.spec.?windows.orValue([])"}
  - {name: places, expression: "{{ until 32 | toJson }}.filter(place, place < size(variables.windows))"}
  # Each is a field's name, and its amounts.
  - name: lists
    expression: >-
      [[dyn('.hard'), dyn(variables.spec.?hard.orValue({}))], [dyn('.guaranteed'), dyn(variables.spec.?guaranteed.orValue({}))],
       [dyn('.perApp'), dyn(variables.spec.?perApp.orValue({}))], [dyn('.perUser.hard'), dyn(variables.spec.?perUser.?hard.orValue({}))],
       [dyn('.budget.hours'), dyn(variables.spec.?budget.?hours.orValue({}))]]
      + variables.spec.?perUser.?overrides.orValue([]).map(entry,
          [dyn('.perUser.overrides[' + entry.user + '].hard'), dyn(entry.?hard.orValue({}))])
      + variables.places.map(place, [dyn('.windows[' + string(place) + '].hard'), dyn(variables.windows[place].?hard.orValue({}))])
      + variables.places.map(place,
          [dyn('.windows[' + string(place) + '].guaranteed'), dyn(variables.windows[place].?guaranteed.orValue({}))])
  - name: entries
    expression: >-
      variables.lists.map(list, list[1].map(key, {
        'field': variables.root + string(list[0]), 'key': string(key),
        'requested': string(string(key).startsWith('limits.')
          && (string(key).substring(7) in list[1] || ('requests.' + string(key).substring(7)) in list[1])),
        'twice': string(string(key).startsWith('requests.') && string(key).substring(9) in list[1]),
        'name': string(key).startsWith('requests.') ? string(key).substring(9) : string(key),
        'text': type(list[1][key]) in [dyn(int), dyn(double), dyn(string)] ? string(list[1][key]).trim() : ''}))
  - name: meant
    expression: >-
      {'cpu': 'cpu', 'cpus': 'cpu', 'core': 'cpu', 'cores': 'cpu', 'vcores': 'cpu', 'memory': 'memory', 'mem': 'memory',
       'ram': 'memory', 'pod': 'pods', 'pods': 'pods', 'count/pods': 'pods', 'executors': 'pods',
       'gpu': 'it with its vendor, as in nvidia.com/gpu', 'gpus': 'it with its vendor, as in nvidia.com/gpu'}
  - name: problems
    expression: >-
      variables.entries.map(list, list.map(e,
        e.key.startsWith('limits.')
          ? e.field + ': "' + e.key + '" is a limit, and only requests are counted; '
            + (e.requested == 'true' ? 'remove it' : 'write ' + e.key.substring(7))
        : !e.name.matches('^(cpu|memory|pods|ephemeral-storage|hugepages-[A-Za-z0-9]+|[-_.A-Za-z0-9]+/[-_.A-Za-z0-9]+)$')
            || e.name.startsWith('count/') || e.name.contains('storage.k8s.io/')
          ? e.field + ': "' + e.key + '" is not a resource of pods; ' + (e.name.lowerAscii() in variables.meant
              ? 'write ' + variables.meant[e.name.lowerAscii()]
              : e.name.startsWith('count/sparkapplications') ? 'write the number as spec.maxRunningApps'
              : 'use cpu, memory, pods, ephemeral-storage, hugepages-* or a device such as nvidia.com/gpu')
        : e.twice == 'true'
          ? e.field + ': "' + e.key + '" means the same as ' + e.name + '; keep one'
        : !isQuantity(e.text) || !e.text.matches('^[-+]?[.]?[0-9]')
          ? e.field + '.' + e.key + ': "' + e.text + '" is not a Kubernetes quantity'
            + (e.name != 'cpu' && e.name != 'pods' && !e.name.contains('/') && e.text.matches('^[0-9.]+[KMGTPkmgtp][A-Za-z]*$')
              ? '; write ' + e.text.find('^[0-9.]+[A-Za-z]').upperAscii() + 'i' : '')
        : quantity(e.text).isLessThan(quantity('0'))
          ? e.field + '.' + e.key + ': "' + e.text + '" is negative'
        : e.name == 'cpu'
          ? (e.text.endsWith('i') || (e.text.endsWith('M') && !e.field.endsWith('.budget.hours'))
            ? e.field + '.' + e.key + ': "' + e.text + '" has a unit of memory; write cores, as in 8 or 500m' : '')
        : e.name == 'pods' || e.name.contains('/')
          ? (e.field.endsWith('.budget.hours') || quantity(e.text).asApproximateFloat() > 1e15
              || double(int(quantity(e.text).asApproximateFloat())) == quantity(e.text).asApproximateFloat()
            ? '' : e.field + '.' + e.key + ': "' + e.text + '" is not a whole number')
        : e.text.endsWith('m') && quantity(e.text).isGreaterThan(quantity('0')) && quantity(e.text).isLessThan(quantity('1Mi'))
          ? e.field + '.' + e.key + ': "' + e.text + '" is in thousandths of a byte; write ' + e.text.find('^[0-9.]+') + 'Mi'
        : e.text.matches('^[0-9.]+$') && quantity(e.text).isGreaterThan(quantity('0')) && quantity(e.text).isLessThan(quantity('128Mi'))
          ? e.field + '.' + e.key + ': "' + e.text + '" is in bytes; add a unit, as in ' + e.text + 'Gi'
        : ''
      ).filter(problem, problem != '').join('. ')).filter(problems, problems != '')
  - name: empty
    expression: >-
      variables.places.filter(place, size(variables.windows[place].?hard.orValue({})) == 0
        && size(variables.windows[place].?guaranteed.orValue({})) == 0 && !has(variables.windows[place].weight))
  validations:
  - expression: "size(variables.empty) == 0"
    messageExpression: >-
      variables.root + '.windows[' + string(variables.empty[0]) + '] changes nothing; give it hard, guaranteed or weight.'
  - expression: "size(variables.problems) == 0"
    messageExpression: "variables.problems.join('. ') + '.'"
  - expression: >-
      variables.spec.?selector.?matchExpressions.orValue([]).all(e, e.operator in ['In', 'NotIn', 'Exists', 'DoesNotExist'])
    messageExpression: "variables.root + '.selector.matchExpressions.operator must be In, NotIn, Exists or DoesNotExist.'"
  - expression: >-
      dyn(object.spec).?namespaceSelector.?matchExpressions.orValue([]).all(e, e.operator in ['Exists', 'DoesNotExist']
        || (e.operator in ['In', 'NotIn'] && size(e.?values.orValue([])) > 0))
    message: "spec.namespaceSelector.matchExpressions.operator must be Exists or DoesNotExist, or In or NotIn with values."
---
{{ include "sparkquota.binding" "sparkquota-amounts" }}
