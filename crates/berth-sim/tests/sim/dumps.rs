//! A dump takes memory for what scheduling reads of it, however much else the file holds.

use berth_core::Config;
use berth_objects::manifest::Input;
use berth_sim::cluster::Cluster;
use serde_json::{Value, json};

use crate::build::*;

/// As a `List` and as documents, in JSON and in YAML. Keys are sorted, so `items` comes before `kind`.
pub fn spellings(objects: &[Value]) -> [String; 4] {
    let list = json!({"apiVersion": "v1", "items": objects, "kind": "List"});
    let yaml = |object: &Value| format!("---\n{}", serde_saphyr::to_string(object).unwrap());
    let json = |object: &Value| format!("{object:#}\n");
    [json(&list), yaml(&list), objects.iter().map(json).collect(), objects.iter().map(yaml).collect()]
}

fn fat_pod(number: usize) -> Value {
    let name = format!("web-{number}");
    let mut pod = pod(&name, "cpu=1 memory=1Gi").labels("app=web").on("a");
    pod["metadata"]["annotations"] = json!({"example.com/last-applied": name.repeat(700)});
    pod["spec"]["containers"][0]["env"] =
        (0..10).map(|index| json!({"name": format!("SETTING_{index}"), "value": name})).collect();
    pod
}

#[test]
fn each_pod_of_a_dump_costs_a_few_kilobytes_at_the_peak() {
    let peaks = |pods: usize| {
        let objects: Vec<_> = (0..pods).map(fat_pod).chain([node("a", "cpu=4")]).collect();
        spellings(&objects).map(|text| {
            // JSON passes through a window of 32 MiB, which is to be full however many pods there are.
            let text = if text.starts_with('{') { text + &" ".repeat(32 << 20) } else { text };
            let load = || {
                let (mut cluster, problems) = Cluster::load(Config::default(), Input::parse("f", &text));
                cluster.settle();
                assert_eq!((problems.len(), cluster.store.scan("Pod").count()), (0, pods));
            };
            allocation_counter::measure(load).bytes_max
        })
    };
    for (few, many) in peaks(64).into_iter().zip(peaks(256)) {
        let per_pod = (many - few) / (256 - 64);
        assert!(per_pod < 4000, "{per_pod} bytes for each pod");
    }
}
