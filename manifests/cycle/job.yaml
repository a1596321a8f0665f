# An example, which replaces the nodes labelled pool=a through Cluster API. Name your pool in both the
# affinity and the arguments, then: kubectl create -f job.yaml
apiVersion: batch/v1
kind: Job
metadata:
  generateName: berth-cycle-
  namespace: berth-cycle
spec:
  # Each new pod resumes the cycle. After a crash, the first may find that the Lease is still held.
  backoffLimit: 3
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # Bad usage, which another try does not cure. An API server that is down gives 3, and is tried again.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth-cycle}
    spec:
      serviceAccountName: berth-cycle
      restartPolicy: Never
      nodeSelector: {kubernetes.io/os: linux}
      # The pod must run outside the pool, or it would evict itself.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: pool, operator: NotIn, values: [a]}]
      containers:
        - name: cycle
          image: berth:0.1.0
          args: [cycle, --selector=pool=a, --max-surge=1, --cluster-api]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
