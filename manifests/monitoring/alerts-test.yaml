# promtool test rules alerts-test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a handover is no outage, but two standbys are
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="berth", instance="a", name="berth"}', values: 1x4 0x30}
      - {series: 'leader_election_master_status{job="berth", instance="b", name="berth"}', values: 0x5 1x4 0x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: BerthNoLeader}
      - {eval_time: 10m, alertname: BerthNoLeader}
      - eval_time: 15m
        alertname: BerthNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, name: berth}
            exp_annotations: &no-leader {summary: "No replica of berth leads, or none can be scraped."}

  - name: kube-scheduler does not hide that berth is absent
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="kube-scheduler", name="kube-scheduler"}', values: 1x10}
    alert_rule_test:
      - eval_time: 5m
        alertname: BerthNoLeader
        exp_alerts: [{exp_labels: {severity: critical, job: berth}, exp_annotations: *no-leader}]

  - name: one pool does not hide the loss of another
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="berth", instance="a", name="cpu"}', values: 1x30}
      - {series: 'leader_election_master_status{job="berth", instance="b", name="gpu"}', values: 1x4 stale}
    alert_rule_test:
      - eval_time: 10m
        alertname: BerthNoLeader
        exp_alerts: [{exp_labels: {severity: critical, name: gpu}, exp_annotations: *no-leader}]

  - name: waiting pods count once and across a handover, and gated ones never
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="berth", instance="a", name="berth"}', values: 1x19 0x70}
      - {series: 'leader_election_master_status{job="berth", instance="b", name="berth"}', values: 0x19 1x70}
      - {series: 'scheduler_pending_pods{job="berth", instance="a", queue="active"}', values: 3x90}
      - {series: 'scheduler_pending_pods{job="berth", instance="b", queue="unschedulable"}', values: 2x40 0x49}
      - {series: 'scheduler_pending_pods{job="berth", instance="b", queue="gated"}', values: 9x90}
    alert_rule_test:
      - {eval_time: 29m, alertname: BerthPodsWaiting}
      - eval_time: 35m
        alertname: BerthPodsWaiting
        exp_alerts:
          - exp_labels: {severity: warning, name: berth}
            exp_annotations: {summary: berth has had pods waiting for 30 minutes; 2 wait now.}
      - {eval_time: 80m, alertname: BerthPodsWaiting}

  - name: only a high rate of evictions is a storm
    interval: 1m
    input_series:
      - {series: 'berth_victims_total{job="berth", instance="a", profile="berth"}', values: 0+5x20 120+20x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: BerthEvictionStorm}
      - eval_time: 40m
        alertname: BerthEvictionStorm
        exp_alerts:
          - exp_labels: {severity: warning, profile: berth}
            exp_annotations: {summary: berth evicts more than 100 pods in 10 minutes.}

  - name: a relist is not a stale watch
    interval: 1m
    input_series:
      - {series: 'berth_watch_stale{job="berth", instance="a", kind="Pod"}', values: 1 1 0x7 1x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: BerthWatchStale}
      - {eval_time: 9m, alertname: BerthWatchStale}
      - eval_time: 16m
        alertname: BerthWatchStale
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, kind: Pod}
            exp_annotations: {summary: "a cannot follow Pod objects, and cannot schedule."}

  - name: a fence is left on when it cannot be lifted, and not while it is needed
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{job="berth", instance="a", name="berth"}', values: 1x90}
      - {series: 'berth_fenced_nodes{job="berth", instance="a"}', values: 1x90}
      - {series: 'berth_fences_overdue{job="berth", instance="a"}', values: 0x60 1x30}
    alert_rule_test:
      - {eval_time: 65m, alertname: BerthFenceLeftOn}
      - eval_time: 80m
        alertname: BerthFenceLeftOn
        exp_alerts:
          - exp_labels: {severity: warning, name: berth}
            exp_annotations: {summary: berth has left 1 node(s) closed to other schedulers.}

  - name: one rejection is one alert, which ends
    interval: 1m
    input_series:
      - {series: 'berth_kubelet_rejections_total{job="berth", instance="a", scheduler="other"}', values: 0x9 1x30}
      - {series: 'berth_kubelet_rejections_total{job="berth", instance="b", scheduler="other"}', values: 0x9 1x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: BerthKubeletRejections}
      - eval_time: 11m
        alertname: BerthKubeletRejections
        exp_alerts:
          - exp_labels: {severity: warning, scheduler: other}
            exp_annotations:
              summary: "A kubelet has rejected a pod that was bound to its node (scheduler: other)."
      - {eval_time: 30m, alertname: BerthKubeletRejections}

  - name: a job that waits within its quota is an alert, and one that is soon served is none
    interval: 1m
    input_series:
      - {series: 'berth_queue_waiting_within_quota_pods{job="berth", instance="a", queue="vision"}', values: 4x30}
      - {series: 'berth_queue_waiting_within_quota_pods{job="berth", instance="a", queue="speech"}', values: 4x10 0x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: BerthWaitingWithinQuota}
      - eval_time: 20m
        alertname: BerthWaitingWithinQuota
        exp_alerts:
          - exp_labels: {severity: warning, queue: vision}
            exp_annotations: {summary: Queue vision has had pods waiting within its quota for 15 minutes.}
