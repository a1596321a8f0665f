use crate::{ANTI_AFFINITY, PRIMARY, SAFE_TO_EVICT, SEPARATION, pod, yaml};

#[test]
fn googles_examples_hold() {
    pod(&["cpu: 4, memory: 1Gi"]).requests("4 4Gi 1Gi");
    pod(&["cpu: 1, memory: 16Gi"]).class("Scale-Out").requests("4 16Gi 1Gi");
    pod(&["cpu: 170m, memory: 512Mi", "cpu: 80m, memory: 512Mi", "cpu: 70m, memory: 512Mi"])
        .without_bursting()
        .requests("350m 512Mi 1Gi, 80m 512Mi 1Gi, 70m 512Mi 1Gi");
}

#[test]
fn googles_50m_examples_hold_only_with_small_memory() {
    pod(&["cpu: 30m, memory: 64Mi"]).requests("50m 64Mi 1Gi");
    pod(&["cpu: 10m, memory: 32Mi"; 3]).requests("30m 32Mi 1Gi, 10m 32Mi 1Gi, 10m 32Mi 1Gi");
    pod(&["cpu: 30m, memory: 512Mi"]).requests("77m 512Mi 1Gi");
    pod(&["cpu: 10m, memory: 512Mi"; 3]).requests("211m 512Mi 1Gi, 10m 512Mi 1Gi, 10m 512Mi 1Gi");
}

#[test]
fn what_is_missing_comes_from_the_limit_the_ratio_or_the_default() {
    pod(&["", "cpu: 0"]).requests("500m 2Gi 1Gi, 500m 2Gi 1Gi");
    pod(&["cpu: 2", "memory: 13Gi"]).requests("2 2Gi 1Gi, 2 13Gi 1Gi");
    pod(&["cpu: 3"]).limits("cpu: 2, memory: 3G").requests("2 3G 1Gi");
}

#[test]
fn minimums_depend_on_bursting() {
    let tiny = pod(&["cpu: 1m, memory: 1Mi, ephemeral-storage: 1Mi"]);
    tiny.requests("50m 52Mi 10Mi");
    tiny.without_bursting().requests("250m 512Mi 10Mi");
}

#[test]
fn limits_stay_above_requests_only_with_bursting() {
    let case = pod(&["cpu: 2, memory: 1Gi, ephemeral-storage: 2Gi", "cpu: 1, memory: 1Gi"])
        .limits("cpu: 8, memory: 1Gi, ephemeral-storage: 5Gi");
    case.is_limited_to("8 2Gi 2Gi, - - 1Gi");
    case.without_bursting().is_limited_to("2 2Gi 2Gi, 1 1Gi 1Gi");
}

#[test]
fn the_primary_container_takes_the_increase() {
    let case = pod(&["cpu: 1, memory: 1Gi", "cpu: 2, memory: 1Gi"]);
    case.clone().annotate(PRIMARY, "c1").requests("1 1Gi 1Gi, 2 2Gi 1Gi");
    case.annotate(PRIMARY, "absent").requests("1 2Gi 1Gi, 2 1Gi 1Gi");
}

#[test]
fn init_containers_get_the_sum_of_app_containers_and_sidecars() {
    let inits =
        "initContainers: [{restartPolicy: Always}, {}, {resources: {requests: {cpu: 5m, memory: 0}}}]";
    pod(&["cpu: 1, memory: 1Gi"]).spec(inits).requests("1 1Gi 1Gi, 500m 2Gi 1Gi, 1500m 3Gi 2Gi, 5m 3Gi 2Gi");
}

#[test]
fn every_broken_maximum_is_listed() {
    pod(&["cpu: 30, memory: 110Gi, ephemeral-storage: 10Gi"]).requests("30 110Gi 10Gi");
    let case = pod(&["cpu: 16, memory: 60Gi"; 2])
        .spec("initContainers: [{resources: {limits: {cpu: 31, memory: 1Gi}}}]");
    let expected = [
        "Max cpu requested by init containers for workload 'w' is higher than the Autopilot maximum of '30'.",
        "Total cpu requested by containers for workload 'w' is higher than the Autopilot maximum of '30'.",
        "Total memory requested by containers for workload 'w' is higher than the Autopilot maximum of '110Gi'.",
    ];
    assert_eq!(case.adjust().unwrap_err().messages, expected);
    pod(&[""; 11]).is_refused("Total ephemeral-storage");
}

#[test]
fn separation_and_extended_duration_raise_and_anti_affinity_refuses() {
    let small = || pod(&["cpu: 100m, memory: 128Mi"]);
    small().spec(SEPARATION).requests("500m 512Mi 1Gi");
    small().spec("nodeSelector: {team: a}").requests("100m 128Mi 1Gi");
    pod(&[""]).spec(SEPARATION).class("Balanced").requests("2 8Gi 1Gi");
    small().annotate(SAFE_TO_EVICT, "false").class("Balanced").requests("1 4Gi 1Gi");
    small().annotate(SAFE_TO_EVICT, "false").select("gke-spot", "true").requests("100m 128Mi 1Gi");
    small().spec(ANTI_AFFINITY).is_refused("'100m' is lower than the Autopilot minimum required of '500m'");
    small().spec(&ANTI_AFFINITY.replace("required", "preferred")).requests("100m 128Mi 1Gi");
    pod(&[""]).spec(ANTI_AFFINITY).requests("500m 2Gi 1Gi");
}

#[test]
fn daemon_sets_have_small_figures_and_no_ratio_or_step() {
    pod(&[""]).daemon_set().requests("50m 100Mi 100Mi");
    pod(&["cpu: 1m, memory: 1Mi"]).daemon_set().requests("1m 2Mi 100Mi");
    pod(&["cpu: 1m, memory: 8Gi"]).daemon_set().without_bursting().requests("10m 8Gi 100Mi");
    let mut owned = pod(&[""]);
    owned.template["metadata"] = yaml("ownerReferences: [{kind: DaemonSet}]");
    owned.requests("50m 100Mi 100Mi");
}

#[test]
fn the_record_and_the_warning_tell_what_changed() {
    let adjusted = pod(&["cpu: 2.0, memory: 1Gi"]).adjust().unwrap();
    let record = concat!(
        r#"{"input":{"containers":[{"requests":{"cpu":"2","memory":"1Gi"},"name":"c0"}]},"#,
        r#""output":{"containers":[{"limits":{"ephemeral-storage":"1Gi"},"#,
        r#""requests":{"cpu":"2","ephemeral-storage":"1Gi","memory":"2Gi"},"name":"c0"}]},"#,
        r#""computeClassAtAdmission":"Default","modified":true}"#,
    );
    assert_eq!(adjusted.record.unwrap(), record);
    let warning = "Autopilot updated Pod ns/w: defaulted unspecified resources for containers [c0], \
                   and adjusted resources to meet requirements for containers [c0]";
    assert_eq!(adjusted.warnings, [warning]);
}

#[test]
fn a_malformed_field_is_named() {
    for cpu in ["lots", "-1", "'1e900'", "[1]", "true"] {
        pod(&["", &format!("cpu: {cpu}")]).is_refused("spec.containers[1].resources.requests.cpu: ");
    }
    pod(&[]).is_refused("spec.containers: must hold at least one container");
    pod(&[""]).spec("nodeSelector: {spot: true}").is_refused("spec.nodeSelector.spot: must be a string");
    pod(&[""])
        .daemon_set()
        .spec("tolerations: {}")
        .is_refused("spec.template.spec.tolerations: must be a list");
}

#[test]
fn pod_level_resources_cannot_get_round_a_maximum() {
    pod(&[""]).spec("resources: {requests: {cpu: 64}}").is_refused("spec.resources");
}
