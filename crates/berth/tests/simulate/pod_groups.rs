//! A gang waits if its PodGroup states a requirement that berth could break, and runs if the requirement is met anyway.

use serde_json::{Value, json};

use super::{finish, start};

const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";
const KUBERNETES: &str = "scheduling.k8s.io/v1beta1";

/// A pod of gang `g` for each role. `-` stands for no role.
fn gang(api_version: &str, mut spec: Value, roles: &str) -> Vec<Value> {
    let member = |(index, role): (usize, &str)| {
        let mut pod = json!({"kind": "Pod", "metadata": {"name": format!("g{index}")}, "spec": {"containers": [{"name": "c"}]}});
        match api_version {
            VOLCANO => pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"] = json!("g"),
            _ => pod["spec"]["schedulingGroup"]["podGroupName"] = json!("g"),
        }
        if role != "-" {
            pod["metadata"]["annotations"]["volcano.sh/task-spec"] = json!(role);
        }
        pod
    };
    match api_version {
        VOLCANO => spec["minMember"] = json!(2),
        _ => spec["schedulingPolicy"]["gang"]["minCount"] = json!(2),
    }
    let group =
        json!({"apiVersion": api_version, "kind": "PodGroup", "metadata": {"name": "g"}, "spec": spec});
    roles.split(' ').enumerate().map(member).chain([group]).collect()
}

/// The JSON report of a simulation on one node with room for four pods.
fn simulate(objects: &[Value]) -> Value {
    let node =
        json!({"kind": "Node", "metadata": {"name": "a"}, "status": {"capacity": {"cpu": 4, "pods": 4}}});
    let documents: Vec<_> = objects.iter().chain([&node]).map(Value::to_string).collect();
    let (_, report, errors) =
        finish(start(&["-", "-o", "json"]), &Vec::from_iter(documents.iter().map(String::as_str)));
    assert_eq!(errors, "");
    serde_json::from_str(&report).unwrap()
}

#[track_caller]
fn assert_waits(objects: &[Value], field: &str) {
    let report = simulate(objects);
    let waiting = report["waiting"].as_array().unwrap();
    assert_eq!(waiting.len(), objects.len() - 1, "{report}");
    let expected = format!("berth does not support spec.{field} of PodGroup default/g");
    assert!(waiting.iter().all(|pod| pod["reason"].as_str().unwrap().contains(&expected)), "{report}");
}

#[track_caller]
fn assert_runs(objects: &[Value]) {
    let report = simulate(objects);
    assert_eq!(report["nodes"][0]["requested"]["pods"], objects.len() - 1, "{report}");
}

#[test]
fn a_required_topology_or_a_parent_keeps_the_gang_waiting() {
    let hard = json!({"mode": "hard", "highestTierAllowed": 1});
    for (api_version, spec, field) in [
        (
            KUBERNETES,
            json!({"schedulingConstraints": {"topology": [{"key": "rack"}]}}),
            "schedulingConstraints.topology",
        ),
        (KUBERNETES, json!({"parentCompositePodGroupName": "both"}), "parentCompositePodGroupName"),
        (VOLCANO, json!({"networkTopology": hard}), "networkTopology"),
        (VOLCANO, json!({"networkTopology": {"highestTierAllowed": 1}}), "networkTopology"),
        (VOLCANO, json!({"subGroupPolicy": [{"networkTopology": hard}]}), "subGroupPolicy[].networkTopology"),
    ] {
        assert_waits(&gang(api_version, spec, "- -"), field);
    }
}

#[test]
fn a_minimum_on_the_pods_does_not_hide_the_pod_group() {
    let mut objects = gang(VOLCANO, json!({"networkTopology": {"mode": "hard"}}), "- -");
    for pod in &mut objects[..2] {
        pod["metadata"]["annotations"]["scheduling.volcano.sh/group-min-member"] = json!("2");
    }
    assert_waits(&objects, "networkTopology");
}

#[test]
fn preferences_and_empty_requirements_stop_nothing() {
    assert_runs(&gang(KUBERNETES, json!({"schedulingConstraints": {"topology": []}}), "- -"));
    let spec =
        json!({"networkTopology": {"mode": "soft"}, "minResources": {"cpu": "2"}, "minTaskMember": null});
    assert_runs(&gang(VOLCANO, spec, "- - -"));
}

#[test]
fn minimums_by_task_stop_a_gang_only_if_a_task_could_be_left_short() {
    let gang = |minimums, roles| gang(VOLCANO, json!({"minTaskMember": minimums}), roles);
    let one_of_each = || json!({"master": 1, "worker": 1});
    assert_waits(&gang(one_of_each(), "worker worker master"), "minTaskMember");
    assert_waits(&gang(one_of_each(), "worker worker"), "minTaskMember");
    assert_waits(&gang(one_of_each(), "- - -"), "minTaskMember");

    assert_runs(&gang(one_of_each(), "master worker"));
    assert_runs(&gang(one_of_each(), "- -"));
    assert_runs(&gang(json!({"worker": 2, "unused": 0}), "worker worker worker"));
    // Volcano itself ignores minimums that sum to more than the gang's.
    assert_runs(&gang(json!({"master": 1, "worker": 2}), "worker worker master"));
}

#[test]
fn a_gang_that_has_started_gets_its_missing_task() {
    let mut objects =
        gang(VOLCANO, json!({"minTaskMember": {"master": 1, "worker": 1}}), "worker worker master");
    objects[..2].iter_mut().for_each(|pod| pod["spec"]["nodeName"] = json!("a"));
    assert_runs(&objects);
}

#[test]
fn sub_groups_stop_a_gang_only_if_it_could_start_in_part() {
    let spec = || json!({"subGroupPolicy": [{"name": "pair", "subGroupSize": 2}]});
    assert_runs(&gang(VOLCANO, spec(), "- -"));
    assert_waits(&gang(VOLCANO, spec(), "- - - -"), "subGroupPolicy");
}

#[test]
fn the_minimum_of_an_unsupported_pod_group_still_decides_who_is_evicted() {
    let mut objects = gang(VOLCANO, json!({"networkTopology": {"mode": "hard"}}), "- - - -");
    objects[..4].iter_mut().for_each(|pod| pod["spec"]["nodeName"] = json!("a"));
    objects.push(json!({"kind": "Pod", "metadata": {"name": "urgent"}, "spec": {"priority": 9, "containers": [{"name": "c"}]}}));
    let report = simulate(&objects);
    assert_eq!([&report["summary"]["placed"], &report["summary"]["evicted"]], [1, 1], "{report}");
}
