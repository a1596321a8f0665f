//! The API server's defaults, and the pods that workloads stand for.

use berth_objects::{
    manifest::{Input, Packed},
    raw,
};
use berth_sim::admit;
use serde_json::{Value, json};

const TEMPLATE: &str = "template: {spec: {containers: [{name: main}]}}";

/// Admits one document per line.
fn admit(lines: &str) -> (Vec<Value>, Vec<String>) {
    let text = lines.replace("TEMPLATE", TEMPLATE).lines().map(str::trim).collect::<Vec<_>>().join("\n---\n");
    let admit::Admitted { objects, problems, .. } = admit::admit(Input::parse("f", &text), |_| Ok(()));
    (objects.iter().map(Packed::unpack).collect(), problems.iter().map(ToString::to_string).collect())
}

fn pod_names(lines: &str) -> String {
    let (objects, problems) = admit(lines);
    assert_eq!(problems, [""; 0]);
    objects.iter().filter(|object| raw::kind(object) == "Pod").map(raw::name).collect::<Vec<_>>().join(" ")
}

#[test]
fn defaults_are_filled_in() {
    let (objects, _) = admit(
        "{kind: Node, metadata: {name: a}, status: {capacity: {cpu: 4}}}
         {kind: Pod, metadata: {name: p}, spec: {hostNetwork: true, resources: {limits: {cpu: 8, hugepages-2Mi: 2Mi}}, \
            containers: [{ports: [{containerPort: 80}], resources: {limits: {cpu: 2, memory: 1Gi}, requests: {cpu: 1}}}]}}",
    );
    assert_eq!(objects[0]["status"]["allocatable"], json!({"cpu": 4, "pods": "110"}));
    let spec = &objects[1]["spec"];
    assert_eq!(raw::key(&objects[1]), "default/p");
    assert_eq!(spec["containers"][0]["resources"]["requests"], json!({"cpu": 1, "memory": "1Gi"}));
    assert_eq!(spec["resources"]["requests"], json!({"hugepages-2Mi": "2Mi"}));
    assert_eq!(spec["containers"][0]["ports"][0]["hostPort"], 80);
    assert_eq!(spec["terminationGracePeriodSeconds"], 30);
}

#[test]
fn priority_comes_from_the_class() {
    let (pods, _) = admit(
        "{kind: Pod, metadata: {name: a}}
         {kind: Pod, metadata: {name: b}, spec: {priorityClassName: polite}}
         {kind: Pod, metadata: {name: c}, spec: {priorityClassName: system-node-critical}}
         {kind: Pod, metadata: {name: d}, spec: {priorityClassName: not-in-the-dump, priority: 7}}
         {kind: PriorityClass, metadata: {name: usual}, value: 3, globalDefault: true}
         {kind: PriorityClass, metadata: {name: polite}, value: 9, preemptionPolicy: Never}",
    );
    assert_eq!(pods.iter().map(raw::priority).collect::<Vec<_>>(), [3, 9, 2_000_001_000, 7]);
    assert_eq!(pods[1]["spec"]["preemptionPolicy"], "Never");
}

#[test]
fn workloads_become_pods() {
    let names = pod_names(
        "{kind: Deployment, metadata: {name: web}, spec: {replicas: 2, TEMPLATE}}
         {kind: StatefulSet, metadata: {name: db}, spec: {TEMPLATE}}
         {kind: Job, metadata: {name: etl}, spec: {parallelism: 5, completions: 3, TEMPLATE}, status: {succeeded: 2}}
         {kind: Job, metadata: {name: held}, spec: {suspend: true, TEMPLATE}}
         {kind: Job, apiVersion: batch.volcano.sh/v1alpha1, metadata: {name: foreign}}
         {kind: Service, metadata: {name: web}}",
    );
    assert_eq!(names, "web-0 web-1 db-0 etl-0");
}

#[test]
fn a_daemon_set_covers_the_nodes_that_it_tolerates_and_lacks() {
    let (objects, _) = admit(
        "{kind: Node, metadata: {name: cordoned}, spec: {unschedulable: true}}
         {kind: Node, metadata: {name: tainted}, spec: {taints: [{key: t, effect: NoSchedule}]}}
         {kind: Node, metadata: {name: served}}
         {kind: Pod, metadata: {name: p, ownerReferences: [{kind: DaemonSet, name: log, controller: true}]}, spec: {nodeName: served}}
         {kind: DaemonSet, metadata: {name: log}, spec: {TEMPLATE}}",
    );
    assert_eq!(objects.len(), 5);
    assert!(objects[4]["spec"]["affinity"].to_string().contains(r#""values":["cordoned"]"#));
    assert_eq!(raw::controller(&objects[4]).unwrap()["name"], "log");
}

#[test]
fn a_dump_does_not_double_its_pods() {
    let dump = "{kind: Deployment, metadata: {name: web}, spec: {replicas: 2, TEMPLATE}}
         {kind: Pod, metadata: {name: web-5f-x, labels: {pod-template-hash: 5f}, \
            ownerReferences: [{kind: ReplicaSet, name: web-5f, controller: true}]}}";
    let replica_set = "{kind: ReplicaSet, spec: {replicas: 2, TEMPLATE}, \
        metadata: {name: web-5f, ownerReferences: [{kind: Deployment, name: web, controller: true}]}}";
    assert_eq!(pod_names(dump), "web-5f-x web-0");
    assert_eq!(pod_names(&format!("{dump}\n{replica_set}")), "web-5f-x web-0");
}

#[test]
fn a_bad_object_is_named_and_the_rest_are_admitted() {
    let (objects, problems) = admit(
        "{kind: Pod, metadata: {name: p}}
         {kind: Pod, metadata: {name: p}}
         {kind: Pod, metadata: 7}
         {kind: Job, metadata: {name: j}, spec: {template: {spec: {priorityClassName: nope}}}}
         {kind: Deployment, metadata: {name: d}, spec: {replicas: 2000000000, TEMPLATE}}
         {kind: Deployment, metadata: {name: e}, spec: {replicas: -1, TEMPLATE}}",
    );
    assert_eq!(objects.len(), 1);
    let expected = [
        "f:3: Pod default/p: metadata.name: defined twice; the first is used",
        "f:5: Pod: metadata.name: expected a name",
        r#"f:7: Job default/j: spec.template.spec.priorityClassName: no PriorityClass "nope" in the input"#,
        "f:9: Deployment default/d: spec.replicas: workloads may add at most 150000 pods in all",
        "f:11: Deployment default/e: spec.replicas: must not be negative",
    ];
    assert_eq!(problems, expected);
}

#[test]
fn a_deployments_pods_belong_to_a_replica_set_and_have_their_label_keys_merged() {
    let (objects, _) = admit(
        "{kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}}, template: \
            {metadata: {labels: {app: web}}, spec: {affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
            [{labelSelector: {}, matchLabelKeys: [pod-template-hash, absent], mismatchLabelKeys: [app]}]}}}}}}",
    );
    let [pod, replica_set] = &objects[..] else { panic!("{objects:?}") };
    assert_eq!(raw::controller(pod).unwrap()["name"], raw::name(replica_set));
    assert_eq!(replica_set["spec"]["selector"]["matchLabels"], *raw::labels(pod));
    let term =
        &pod["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][0];
    let merged = json!([
        {"key": "pod-template-hash", "operator": "In", "values": ["simulated"]},
        {"key": "app", "operator": "NotIn", "values": ["web"]},
    ]);
    assert_eq!(term["labelSelector"]["matchExpressions"], merged);
    assert_eq!(admit(&pod.to_string()).0[0], *pod);
}

#[test]
fn a_stateful_sets_pods_get_the_claims_that_they_lack_in_the_default_class() {
    let (objects, _) = admit(
        "{kind: StatefulSet, metadata: {name: db}, spec: {replicas: 2, volumeClaimTemplates: [{metadata: {name: data}}], TEMPLATE}}
         {kind: PersistentVolumeClaim, metadata: {name: data-db-0}, spec: {storageClassName: old}}
         {kind: StorageClass, provisioner: disk, metadata: {name: usual, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}}",
    );
    let mut cluster = berth_sim::cluster::Cluster::new(Default::default(), crate::build::at(0));
    objects.into_iter().for_each(|object| cluster.store.apply(object));
    cluster.settle();
    let states = cluster.store.list("Pod").map(|pod| {
        let name = raw::text(&pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]);
        let claim = cluster.store.get("PersistentVolumeClaim", &format!("default/{name}")).unwrap();
        (name, raw::text(&claim["spec"]["storageClassName"]), claim["status"]["phase"] == "Bound")
    });
    assert_eq!(states.collect::<Vec<_>>(), [("data-db-0", "old", false), ("data-db-1", "usual", true)]);
}
