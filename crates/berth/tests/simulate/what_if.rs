//! Lost nodes, `--check`, and what the report says of large or unusual input.

use crate::{EXAMPLE, NODE, finish, pod, start};

fn owned(kind: &str, name: &str, node: &str) -> String {
    let owner = format!("ownerReferences: [{{kind: {kind}, name: owner, controller: true}}]");
    placed(name, node).replace("metadata: {", &format!("metadata: {{{owner}, "))
}

fn placed(name: &str, node: &str) -> String {
    pod(name, "100m").replace("spec: {", &format!("spec: {{nodeName: {node}, "))
}

fn zoned(name: &str, zone: &str) -> String {
    NODE.replace("name: a", &format!("name: {name}, labels: {{zone: {zone}}}"))
}

#[test]
fn a_lost_zone_displaces_pods_with_controllers_and_takes_the_others() {
    let affinity =
        "{required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [x]}]}]}}";
    let volume =
        format!("{{kind: PersistentVolume, metadata: {{name: v}}, spec: {{nodeAffinity: {affinity}}}}}");
    let claim = "{kind: PersistentVolumeClaim, metadata: {name: c}, spec: {volumeName: v}}";
    let mount = "spec: {volumes: [{name: d, persistentVolumeClaim: {claimName: c}}], ";
    let mirror = "metadata: {annotations: {kubernetes.io/config.mirror: x}, ";
    let documents = [
        &zoned("a", "x"),
        &zoned("b", "x"),
        &zoned("c", "z"),
        &volume,
        claim,
        &owned("ReplicaSet", "web", "a"),
        &owned("StatefulSet", "db-0", "b").replace("spec: {", mount),
        &owned("DaemonSet", "agent", "a"),
        &placed("etcd", "a").replace("metadata: {", mirror),
        &placed("bare", "b"),
    ];
    let (status, story, errors) = finish(start(&["-", "--check", "--without-node", "zone=x"]), &documents);
    let verdict = "check failed: 1 pod would wait (default/db-0); 1 pod would be lost (default/bare)\n";
    assert_eq!((status, errors.as_str()), (1, verdict));
    assert!(
        story.contains("placed     web~1 (priority 0) on c")
            && story.contains("PersistentVolume's node affinity"),
        "{story}"
    );
    assert!(!story.contains("agent") && !story.contains("etcd"), "{story}");
}

#[test]
fn a_pod_that_was_already_waiting_does_not_fail_the_loss_of_a_node() {
    let condition =
        "status: {conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]}, spec:";
    let documents = [NODE, &zoned("b", "x"), &pod("stuck", "9").replace("spec:", condition)];
    let (status, story, _) = finish(start(&["-", "--check", "--without-node", "b"]), &documents);
    assert!(status == 0 && story.ends_with("0 waiting, 1 already waiting\n"), "{story}");
    assert_eq!(finish(start(&["-", "--check"]), &documents).0, 1);
}

#[test]
fn a_node_that_is_not_there_cannot_be_lost() {
    for wanted in ["a100-9", "zone=q", "zone in q", ""] {
        let (status, story, errors) =
            finish(start(&[EXAMPLE, "--without-node", "l4-1", "--without-node", wanted]), &[]);
        assert_eq!((status, story.as_str()), (2, ""));
        assert!(errors.starts_with("error: --without-node") && errors.contains(wanted), "{errors}");
    }
}

#[test]
fn the_check_passes_only_if_nobody_suffers_and_bad_input_wins() {
    assert_eq!(finish(start(&["-", "--check"]), &[NODE, &pod("p", "1")]).0, 0);
    assert_eq!(finish(start(&["-", "--check"]), &[NODE, &pod("p", "2"), &pod("q", "x")]).0, 2);
    let (status, _, errors) = finish(start(&[EXAMPLE, "--check"]), &[]);
    assert!(status == 1 && errors.contains("2 pods would be evicted (default/sweep-"), "{errors}");
}

#[test]
fn kinds_whose_pods_are_not_simulated_are_named() {
    let template = "{template: {spec: {containers: [{name: c, image: 'trainer:1'}]}}}";
    let cron = format!(
        "{{apiVersion: batch/v1, kind: CronJob, metadata: {{name: nightly}}, spec: {{jobTemplate: {{spec: {template}}}}}}}"
    );
    let training = format!(
        "{{apiVersion: kubeflow.org/v1, kind: TFJob, metadata: {{name: t}}, spec: {{tfReplicaSpecs: {{Worker: {template}}}}}}}"
    );
    let documents = [NODE, &cron, &training, "{kind: ConfigMap, metadata: {name: settings}}"];
    let (status, _, errors) = finish(start(&["-"]), &documents);
    assert!(status == 0 && errors.contains("CronJob") && errors.contains("TFJob"), "{errors}");
    assert_eq!(errors.lines().count(), 2, "{errors}");
    assert_eq!(finish(start(&["-", "--check"]), &documents).0, 2);
}

#[test]
fn input_without_nodes_is_told_where_to_get_some() {
    let (status, _, errors) = finish(start(&["-"]), &[&pod("p", "1")]);
    assert!(status == 0 && errors.contains("add --cluster"), "{errors}");
}

#[test]
fn the_story_of_a_large_cluster_is_short() {
    let mut documents: Vec<_> = (0..100).map(|index| zoned(&format!("n{index}"), "x")).collect();
    let template = "{spec: {containers: [{resources: {limits: {cpu: 1}}}]}}";
    documents.push(format!(
        "{{kind: Job, metadata: {{name: j}}, spec: {{parallelism: 200, template: {template}}}}}"
    ));
    let (_, story, _) = finish(start(&["-"]), &documents.iter().map(String::as_str).collect::<Vec<_>>());
    assert!(story.contains("placed     100 pods of Job default/j (priority 0) on 100 nodes"), "{story}");
    assert!(story.lines().count() < 50 && story.contains("and 80 more nodes"), "{story}");
}

#[test]
fn each_member_of_a_gang_claims_its_node_once() {
    let gang = "pod-group.scheduling.sigs.k8s.io";
    let labels = format!("{{{gang}/name: llm, {gang}/min-available: '4'}}");
    let spec = "{priority: 5000, containers: [{resources: {limits: {nvidia.com/gpu: 4}}}]}";
    let template = format!("{{metadata: {{labels: {labels}}}, spec: {spec}}}");
    let job =
        format!("{{kind: Job, metadata: {{name: llm}}, spec: {{parallelism: 4, template: {template}}}}}");
    let (_, story, _) = finish(start(&[EXAMPLE, "-"]), &[&job]);
    assert_eq!(story.matches("nominated  llm-").count(), 4, "{story}");
}

#[test]
fn a_node_that_is_written_by_hand_runs_linux() {
    let pod = pod("p", "1").replace("spec: {", "spec: {nodeSelector: {kubernetes.io/os: linux}, ");
    assert_eq!(finish(start(&["-", "--check"]), &[NODE, &pod]).0, 0);
}

#[test]
fn check_judges_a_manifest_beside_a_dump_and_not_the_dumps_pending_pods() {
    let tried = |pod: String| {
        pod.replace("spec:", "status: {conditions: [{type: PodScheduled, status: 'False'}]}, spec:")
    };
    let urgent = tried(pod("urgent", "950m")).replace("spec: {", "spec: {priority: 9, ");
    let dump = [NODE.to_owned(), owned("ReplicaSet", "victim", "a"), tried(pod("stuck", "9")), urgent]
        .join("\n---\n");
    let check = |cpu| finish(start(&["-", "--check"]), &[&dump, &pod("mine", cpu)]);
    assert_eq!(check("10m").0, 0, "{:?}", check("10m"));
    assert_eq!(check("2").2, "check failed: 1 pod would wait (default/mine)\n");
}

#[test]
fn check_fails_for_a_scheduler_name_that_nobody_has() {
    let named = |name| pod("p", "1").replace("spec: {", &format!("spec: {{schedulerName: {name}, "));
    let (status, _, errors) = finish(start(&["-", "--check"]), &[NODE, &named("volcano")]);
    assert!(
        status == 1 && errors.contains("no profile is named volcano, so berth will never bind default/p"),
        "{errors}"
    );
    assert_eq!(finish(start(&["-", "--check", "--scheduler-name=volcano"]), &[NODE, &named("volcano")]).0, 0);
}
