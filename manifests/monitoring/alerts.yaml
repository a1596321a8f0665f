# Prometheus alert rules for berth, scraped as the job `berth`. docs/how-to/operate.md says what to do about each.
# A standby has gauges too, so those are read from the leader, under the name of its Lease.
groups:
  - name: berth
    rules:
      - alert: BerthNoLeader
        # A name is remembered for an hour, so that one instance cannot hide the loss of another.
        expr: |
          (
            group by (name) (last_over_time(leader_election_master_status{job="berth"}[1h]))
            unless on (name) leader_election_master_status{job="berth"} == 1
          )
          or on () absent(leader_election_master_status{job="berth"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of berth leads, or none can be scraped.

      - alert: BerthPodsWaiting
        expr: |
          max by (name) (
            sum by (instance) (scheduler_pending_pods{job="berth", queue!="gated"})
            * on (instance) group_left (name) (leader_election_master_status{job="berth"} == 1)
          ) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} has had pods waiting for 30 minutes; {{ $value }} wait now."

      - alert: BerthWaitingWithinQuota
        expr: max by (queue) (berth_queue_waiting_within_quota_pods{job="berth"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} has had pods waiting within its quota for 15 minutes."

      - alert: BerthEvictionStorm
        expr: sum by (profile) (increase(berth_victims_total{job="berth"}[10m])) > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.profile }} evicts more than 100 pods in 10 minutes."

      - alert: BerthWatchStale
        expr: max by (instance, kind) (berth_watch_stale{job="berth"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot follow {{ $labels.kind }} objects, and cannot schedule."

      - alert: BerthFenceLeftOn
        expr: |
          max by (name) (
            (berth_fences_overdue{job="berth"} > 0)
            * on (instance) group_left (name) (leader_election_master_status{job="berth"} == 1)
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} has left {{ $value }} node(s) closed to other schedulers."

      - alert: BerthKubeletRejections
        expr: max by (scheduler) (increase(berth_kubelet_rejections_total{job="berth"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A kubelet has rejected a pod that was bound to its node (scheduler: {{ $labels.scheduler }})."
