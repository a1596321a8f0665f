# A team's queue: see docs/explanation/queues.md. Deleting this deletes every Queue.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.berth.dev
spec:
  group: berth.dev
  scope: Cluster
  names: {kind: Queue, plural: queues, singular: queue, shortNames: [bq]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: GPUs-Used, type: string, jsonPath: .status.used.nvidia\.com/gpu}
        - {name: Quota, type: string, jsonPath: .spec.quota.nvidia\.com/gpu}
        - {name: Share, type: string, jsonPath: .status.share.nvidia\.com/gpu}
        - {name: Limit, type: string, jsonPath: .spec.limit.nvidia\.com/gpu}
        - {name: Waiting, type: integer, jsonPath: .status.waiting}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Weight, type: integer, priority: 1, jsonPath: .spec.weight}
        - {name: All-Used, type: string, priority: 1, jsonPath: .status.used}
        - {name: Problem, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          description: A team's part of the cluster.
          type: object
          x-kubernetes-validations:
            - rule: "!has(self.spec) || !has(self.spec.parent) || self.spec.parent != self.metadata.name"
              message: a queue cannot be its own parent
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              properties:
                parent:
                  description: The Queue above this one. Only the queues with none below them take pods.
                  type: string
                  maxLength: 253
                namespaces:
                  description: The namespaces that may use it. Their pods are in it unless they name another queue.
                  type: array
                  maxItems: 10000
                  items: {type: string, maxLength: 63, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}
                namespaceSelector:
                  description: More such namespaces, by their labels. An empty selector selects all.
                  type: object
                  properties:
                    matchLabels: {type: object, additionalProperties: {type: string}}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, items: {type: string}}
                quota: &amounts
                  description: Amounts by resource. The quota is guaranteed, and lent while it is idle. The limit is never passed.
                  type: object
                  maxProperties: 32
                  additionalProperties: &amount
                    anyOf: [{type: integer}, {type: string}]
                    x-kubernetes-int-or-string: true
                    minimum: 0
                    pattern: '^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$'
                  x-kubernetes-validations:
                    - rule: >-
                        self.all(name, name in ['cpu', 'memory', 'ephemeral-storage', 'pods'] || name.startsWith('hugepages-')
                        || (name.contains('/') && !name.startsWith('requests.') && !name.startsWith('limits.')
                        && !name.startsWith('count/')))
                      message: expected resources that pods request, such as cpu, memory or nvidia.com/gpu
                limit: *amounts
                weight:
                  description: Its part of what the quotas leave. With 0 it gets only what nobody else wants.
                  type: integer
                  format: int32
                  minimum: 0
                  default: 1
                models:
                  description: Quotas and limits of the GPUs of one model.
                  type: array
                  maxItems: 32
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [model]
                  items:
                    type: object
                    required: [model]
                    properties:
                      model: {type: string, minLength: 1, maxLength: 63}
                      quota: *amount
                      limit: *amount
            status:
              description: It counts the queues below too, and lags by some seconds.
              type: object
              properties:
                used: {type: object, additionalProperties: {type: string}}
                share: {type: object, additionalProperties: {type: string}}
                waiting: {type: integer, description: The pods that have no node.}
                models:
                  type: array
                  items:
                    type: object
                    properties: {model: {type: string}, used: {type: string}, share: {type: string}}
                conditions:
                  type: array
                  items:
                    type: object
                    properties: {type: {type: string}, status: {type: string}, reason: {type: string}, message: {type: string}}
