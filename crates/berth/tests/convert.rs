//! `berth convert`, as a user runs it.
#![allow(clippy::unwrap_used, reason = "test helpers fail by panicking")]

use std::process::Command;

use berth_objects::manifest::{Keep, Reader};
use serde_json::{Value, json};

const SERVICE: &str = include_str!("../../../manifests/examples/knative-service.yaml");

/// The exit status, the documents, and standard error.
fn convert(input: &str) -> (i32, Vec<Value>, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    let ran = Command::new(env!("CARGO_BIN_EXE_berth")).arg("convert").arg(file.path()).output().unwrap();
    let documents = Reader::new(Keep::Whole).parse("output", &ran.stdout[..]).objects().collect();
    (ran.status.code().unwrap(), documents, String::from_utf8(ran.stderr).unwrap())
}

fn profiles(version: &str, rest: &str) -> (Value, String) {
    let head =
        format!("apiVersion: kubescheduler.config.k8s.io/{version}\nkind: KubeSchedulerConfiguration\n");
    let (status, documents, errors) = convert(&(head + rest));
    assert_eq!(status, 0, "{errors}");
    (documents[0]["profiles"].clone(), errors)
}

#[test]
fn a_knative_service_keeps_its_scaling_and_names_what_it_loses() {
    let (status, documents, errors) = convert(&format!("\u{feff}{}", SERVICE.replace('\n', "\r\n")));
    let template = &documents[0]["spec"]["template"];
    let annotations = json!({
        "autoscaling.knative.dev/initial-scale": "1", "autoscaling.knative.dev/max-scale": "4",
        "berth.dev/container-concurrency": "8", "berth.dev/port": "8080", "berth.dev/request-timeout": "120s",
    });
    assert_eq!((status, &template["metadata"]["annotations"]), (0, &annotations));
    assert_eq!(template["spec"]["containers"][0]["readinessProbe"]["httpGet"]["port"], 8080);
    assert_eq!(documents[1]["spec"]["externalName"], "berth-gateway.berth-system.svc.cluster.local");
    assert!(
        errors.lines().count() == 1 && errors.contains("spec.traffic[0].tag: not carried over"),
        "{errors}"
    );

    let (_, documents, errors) = convert(&SERVICE.replace("max-scale: \"4\"", "metric: cpu"));
    assert!(
        errors.contains("metric: not carried over") && !documents[0].to_string().contains("cpu"),
        "{errors}"
    );
}

#[test]
fn one_bad_service_does_not_stop_the_next() {
    let (status, documents, errors) =
        convert(&format!("{}---\n{SERVICE}", SERVICE.replace("containers:", "container:")));
    assert_eq!((status, documents.len()), (2, 2));
    assert!(errors.contains("Service default/model: spec.template.spec.containers: expected"), "{errors}");
}

#[test]
fn knatives_settings_come_to_the_same_from_config_maps_and_from_the_operator() {
    let autoscaler =
        "{enable-scale-to-zero: 'false', stable-window: 2m, activator-capacity: '100', _example: x}";
    let defaults = "{container-concurrency: '10', revision-timeout-seconds: '60'}";
    let map = |name, data| {
        format!("---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: config-{name}}}, data: {data}}}\n")
    };
    let operator = format!(
        "{{apiVersion: operator.knative.dev/v1beta1, kind: KnativeServing, spec: {{config: {{autoscaler: {autoscaler}, config-defaults: {defaults}}}}}}}"
    );
    for input in [map("autoscaler", autoscaler) + &map("defaults", defaults), operator] {
        let (status, documents, errors) = convert(&input);
        let gateway = json!({"enable-scale-to-zero": false, "stable-window": "2m", "container-concurrency": 10, "request-timeout": "60s"});
        assert_eq!((status, documents.len(), &documents[0]["gateway"]), (0, 1, &gateway));
        assert!(
            errors.lines().count() == 1 && errors.contains("activator-capacity: not carried over"),
            "{errors}"
        );
    }
}

#[test]
fn every_way_to_turn_preemption_off_is_understood() {
    let off = json!([{"schedulerName": "berth", "preemption": {"enabled": false}}]);
    assert_eq!(profiles("v1alpha1", "disablePreemption: true"), (off.clone(), String::new()));
    for plugins in
        ["postFilter: {disabled: [{name: '*'}]}", "multiPoint: {disabled: [{name: DefaultPreemption}]}"]
    {
        assert_eq!(
            profiles("v1", &format!("profiles: [{{plugins: {{{plugins}}}}}]")),
            (off.clone(), String::new())
        );
    }
    let again = "profiles: [{plugins: {postFilter: {disabled: [{name: '*'}], enabled: [{name: DefaultPreemption}]}}}]";
    assert_eq!(profiles("v1", again).0, json!([{"schedulerName": "berth"}]));
}

#[test]
fn profiles_keep_their_names_and_their_packing() {
    let (converted, errors) = profiles(
        "v1",
        "percentageOfNodesToScore: 50
profiles:
- schedulerName: default-scheduler
- schedulerName: packer
  pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]",
    );
    assert_eq!(
        converted,
        json!([{"schedulerName": "berth"}, {"schedulerName": "packer", "placement": "pack"}])
    );
    assert!(
        errors.lines().count() == 2 && errors.contains("percentageOfNodesToScore: not carried over (50)"),
        "{errors}"
    );
}

#[test]
fn kai_and_volcano_queues_keep_their_amounts() {
    let (status, queues, errors) = convert(
        "apiVersion: scheduling.run.ai/v2
kind: Queue
metadata: {name: vision}
spec:
  parentQueue: research
  priority: 200
  resources:
    gpu: {quota: 8, limit: -1, overQuotaWeight: 2}
    cpu: {quota: 0, limit: 64000, overQuotaWeight: 2}
    memory: {quota: 1000}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: speech}
spec:
  parent: root
  weight: 3
  reclaimable: false
  guarantee: {resource: {cpu: 8, nvidia.com/gpu: 6}}
  deserved: {nvidia.com/gpu: 4}
  capability: {memory: 1Ti}
",
    );
    let kai = json!({"parent": "research", "weight": 2, "namespaceSelector": {},
        "quota": {"nvidia.com/gpu": "8", "memory": "1000M"}, "limit": {"cpu": "64000m", "memory": "0"}});
    let volcano = json!({"weight": 3, "namespaceSelector": {}, "quota": {"cpu": 8, "nvidia.com/gpu": 6}, "limit": {"memory": "1Ti"}});
    assert_eq!((status, [&queues[0]["spec"], &queues[1]["spec"]]), (0, [&kai, &volcano]));
    for loss in [
        "spec.priority: not carried over",
        "spec.reclaimable: not carried over",
        "memory.limit: left out, which KAI reads as 0",
    ] {
        assert!(errors.contains(loss), "{errors}");
    }
}

#[test]
fn kueues_objects_become_a_tree_with_quotas_by_model() {
    let cluster_queue = |name: &str, more: &str| {
        format!(
            "apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {{name: {name}}}
spec:
  namespaceSelector: {{}}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - {{name: fast, resources: [{{name: nvidia.com/gpu, nominalQuota: 8, borrowingLimit: 4, lendingLimit: 1}}]}}
        - {{name: slow, resources: [{{name: nvidia.com/gpu, nominalQuota: 16}}]}}
  {more}
---
"
        )
    };
    let others = "apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: jobs, namespace: vision}
spec: {clusterQueue: research}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: fast}
spec: {nodeLabels: {nvidia.com/gpu.product: H100}}
";
    let (status, queues, errors) =
        convert(&(cluster_queue("research", "cohortName: research") + &cluster_queue("alone", "") + others));
    let member = json!({"parent": "research-cohort", "namespaces": ["vision"], "quota": {"nvidia.com/gpu": "24"},
        "models": [{"model": "H100", "quota": 8, "limit": 12}]});
    assert_eq!((status, &queues[0]["spec"]), (0, &member));
    assert_eq!(
        [&queues[1]["spec"]["limit"]["nvidia.com/gpu"], &queues[2]["metadata"]["name"]],
        ["24", "research-cohort"]
    );
    assert!(errors.contains("resources[0].lendingLimit: not carried over"), "{errors}");
}
