//! Slimming loses nothing that is read and keeps nothing else, and typos are told from new fields.

use berth_core::Config;
use berth_objects::{
    decode::Decoder,
    kinds::{collections, watched},
    manifest::schema::{slim, snapshot, typos},
    raw,
};
use serde_json::{Value, json};

use crate::{
    build::at,
    random::{Dice, seeds},
};

fn every_kind() -> Vec<Value> {
    serde_saphyr::from_multiple(include_str!("every_kind.yaml")).unwrap()
}

fn slimmed(object: &Value) -> Value {
    let mut object = object.clone();
    slim(&mut object);
    object
}

#[track_caller]
fn assert_nothing_is_lost(decoder: &Decoder, object: &Value) {
    assert_eq!(typos(object), [""; 0], "{object}");
    for (kind, _) in watched().filter(|(_, it)| it.kind == raw::kind(object)) {
        let decode = |object: &Value| decoder.object(kind, &object.to_string()).unwrap();
        assert_eq!(decode(&slimmed(object)), decode(object));
    }
}

#[test]
fn a_slimmed_object_of_any_kind_decodes_as_the_whole_one() {
    let mut objects = every_kind();
    for it in collections() {
        assert!(
            objects
                .iter()
                .any(|object| object["kind"] == it.kind && object["apiVersion"] == it.api_version())
        );
    }
    for object in &mut objects {
        // A driver's parameters are dropped on purpose: the engine only copies them.
        raw::items_mut(&mut object["spec"], "config").for_each(|it| raw::unset(it, "opaque.parameters"));
        object.as_object_mut().unwrap().retain(|_, field| !field.is_null());
        assert_nothing_is_lost(&Decoder::new(&Config::default()), object);
    }
}

#[test]
fn slimmed_random_nodes_and_pods_decode_as_the_whole_ones() {
    for seed in seeds(200) {
        let mut dice = Dice::new(seed);
        let (decoder, resident) = (Decoder::new(&dice.config()), dice.resident("old"));
        for object in [dice.node("a"), dice.pod("new"), dice.resized(resident.clone()), resident] {
            assert_nothing_is_lost(&decoder, &object);
        }
    }
}

#[test]
fn nothing_private_outlasts_slimming() {
    let others = [
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"labels": {"a": "hush"}}, "data": {"a": "hush"}}),
        json!({"apiVersion": "example.com/v1", "kind": "Job", "spec": {"parallelism": "hush"}}),
        json!({"kind": "Pod", "spec": {"fieldOfTheFuture": "hush", "workloadRef": {"name": "hush"}}}),
    ];
    for object in every_kind().iter().chain(&others).map(slimmed) {
        assert!(!object.to_string().contains("hush"), "{object}");
        assert_eq!((typos(&object), slimmed(&object)), (vec![], object));
    }
}

fn complaints(yaml: &str) -> String {
    let typos = typos(&serde_saphyr::from_str(yaml).unwrap());
    typos.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_slip_in_a_pod_or_a_template_is_named_with_what_was_meant() {
    let cases = [
        ("containers: [{resource: {limits: {cpu: 1}}}]", "containers[0].resource", "mean resources?"),
        (
            "containers: [{resources: {request: {cpu: 1}}}]",
            "containers[0].resources.request",
            "mean requests?",
        ),
        ("containers: [{}, {limits: {cpu: 1}}]", "containers[1].limits", "containers[1].resources.limits?"),
        ("containers: [{resources: {cpu: 1}}]", "containers[0].resources.cpu", "resources.requests.cpu?"),
        ("containers: [{nodeSelector: {a: b}}]", "containers[0].nodeSelector", "spec.nodeSelector?"),
        (
            "containers: [{resources: {limits: {Memory: 1}}}]",
            "containers[0].resources.limits.Memory",
            "mean memory?",
        ),
        (
            "containers: [{resources: {limits: {gpu: 1}}}]",
            "containers[0].resources.limits.gpu",
            "nvidia.com/gpu?",
        ),
        ("overhead: {nvidia.com/gpus: 1}", "overhead.nvidia.com/gpus", "mean nvidia.com/gpu?"),
        ("resources: {limits: {nvidia.com/gpu: 1}}", "resources.limits.nvidia.com/gpu", "into a container"),
        ("nodeselector: {a: b}", "nodeselector", "mean nodeSelector?"),
        ("priority_class_name: high", "priority_class_name", "mean priorityClassName?"),
        ("priorityClass: high", "priorityClass", "mean priorityClassName?"),
        ("toleration: [{key: a}]", "toleration", "mean tolerations?"),
        ("tolerations: [{effect: noschedule}]", "tolerations[0].effect", "mean NoSchedule?"),
        ("tolerations: [{operator: In}]", "tolerations[0].operator", "expected Equal, Exists, Gt or Lt"),
        ("nodeAffinity: {a: b}", "nodeAffinity", "spec.affinity.nodeAffinity?"),
    ];
    for (spec, path, advice) in cases {
        for (object, prefix) in [
            (format!("{{kind: Pod, spec: {{{spec}}}}}"), "spec"),
            (format!("{{kind: Job, spec: {{template: {{spec: {{{spec}}}}}}}}}"), "spec.template.spec"),
        ] {
            let found = complaints(&object);
            assert!(
                found.starts_with(&format!("{prefix}.{path}: ")) && found.ends_with(advice),
                "{found:?} in {object}"
            );
        }
    }
}

#[test]
fn a_slip_around_the_template_is_named_too() {
    for (object, expected) in [
        (
            "{apiVersion: apps/v1, kind: Deploymnet}",
            "kind: unknown kind \"Deploymnet\"; did you mean Deployment?",
        ),
        ("{kind: ' Node '}", "kind: unknown kind \" Node \"; did you mean Node?"),
        ("{kind: pod}", "kind: unknown kind \"pod\"; did you mean Pod?"),
        (
            "{apiVersion: app/v1, kind: Deployment}",
            "apiVersion: \"app/v1\" has no Deployment; did you mean apps/v1?",
        ),
        ("{kind: Deployment, spec: {replica: 3}}", "spec.replica: unknown field; did you mean replicas?"),
        (
            "{kind: Deployment, spec: {resources: {limits: {cpu: 1}}}}",
            "spec.resources: not read at this level; did you mean spec.template.spec.containers[].resources?",
        ),
        (
            "{kind: PodDisruptionBudget, spec: {selector: {app: web}}}",
            "spec.selector.app: unknown field; expected matchExpressions or matchLabels",
        ),
    ] {
        assert_eq!(complaints(object), expected);
    }
}

#[test]
fn what_is_new_foreign_or_harmless_is_no_typo() {
    for object in [
        "{kind: Pod, spec: {quantumPolicy: a, containers: [{comand: [a], warmth: 1}]}, status: {tolerations: [a]}}",
        "{kind: Pod, spec: {overhead: {nvidia.com/vgpu: 1, amd.com/gpu: 1, hugepages-1Gi: 1}}}",
        "{kind: Pod, metadata: {uid: a, resourceVersion: '1'}, spec: {tolerations: [{operator: Matches, cel: a}]}}",
        "{kind: Node, metadata: {uid: a, resourceVersion: '1'}, status: {capacity: {gpu: 1}}}",
        "{kind: Deployment, spec: {resources: {}}}",
        "{apiVersion: example.com/v1, kind: Job, spec: {tolerations: [a]}}",
        "{apiVersion: example.com/v1, kind: Nodes}",
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role}",
        "{apiVersion: v1, kind: ServiceAccount}",
    ] {
        assert_eq!(complaints(object), "", "{object}");
    }
}

#[test]
fn a_snapshot_tells_its_moment_unless_it_is_newer_or_unfinished() {
    let header = slimmed(&snapshot::header(Some(at(7))));
    assert_eq!((snapshot::taken_at(&header), typos(&header)), (Some(at(7)), vec![]));
    assert!(complaints("{apiVersion: berth.dev/v2, kind: Snapshot}").contains("format berth.dev/v1 only"));
    assert!(complaints("{apiVersion: berth.dev/v1, kind: Snapshot, takenAt: noon}").starts_with("takenAt: "));
    assert!(complaints(&snapshot::unfinished().to_string()).contains("failed half way"));
}
