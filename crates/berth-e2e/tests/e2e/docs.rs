//! The examples in the manual work as they are printed.

use crate::harness::*;

tests![the_configuration_example_loads, the_resource_quota_limits_a_priority_class];

pub fn yaml_example(page: &str) -> &str {
    page.split("```yaml\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap()
}

fn the_configuration_example_loads() {
    let cluster = Cluster::with([node("a", 1), pod("web", 1)]);
    let example = yaml_example(repo_file!("docs/reference/configuration.md"));
    let _berth = Berth::spawn_configured(&cluster.scheduler, example).ready();
    assert_eq!(cluster.bound("web"), "a");
}

fn the_resource_quota_limits_a_priority_class() {
    let example = yaml_example(repo_file!("docs/explanation/preemption.md"));
    let cluster = Cluster::with([namespace("research")]);
    let quota = cluster.create(Object(serde_saphyr::from_str(example).unwrap()));
    let _controllers = cluster.controllers("resourcequota");
    eventually("the quota is in force", || cluster.api.get(&quota.path())["status"]["used"].is_object());
    let admit = |class: &str, gpus| {
        let pod = pod("train", 1).within("research").requests("nvidia.com/gpu", gpus);
        let path = pod.collection() + "?dryRun=All";
        cluster.api.send("POST", &path, &pod.spec("priorityClassName", json!(class)))
    };

    eventually("9 urgent GPUs are refused", || admit("urgent", "9").1.contains("exceeded quota"));
    assert_eq!([admit("urgent", "8").0, admit("batch", "9").0], [201, 201]);
}
