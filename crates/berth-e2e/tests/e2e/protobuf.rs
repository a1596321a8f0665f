//! What berth makes of the server's protobuf is what the server sends as JSON.

use berth_core::model::Kind;
use berth_objects::{decode, manifest::schema::slim, protobuf, raw};
use serde_json::Value;

use crate::harness::*;

tests![every_field_of_a_pod_and_a_node_reads_as_its_json, a_watch_has_its_objects_and_its_errors];

const PODS: &str = "/api/v1/pods";

fn as_protobuf(cluster: &Cluster, path: &str) -> Vec<u8> {
    let request = http::Request::get(path).header("accept", "application/vnd.kubernetes.protobuf");
    RUNTIME.block_on(async {
        let reply = cluster.api.client.send(request.body(Vec::new().into()).unwrap()).await.unwrap();
        reply.into_body().collect_bytes().await.unwrap().into()
    })
}

fn converted(cluster: &Cluster, path: &str) -> Value {
    serde_json::from_str(&protobuf::object_to_json(&as_protobuf(cluster, path)).unwrap()).unwrap()
}

fn every_field_of_a_pod_and_a_node_reads_as_its_json() {
    let cluster = Cluster::with([]);
    for object in serde_saphyr::from_multiple::<Value>(include_str!("protobuf.yaml")).unwrap() {
        cluster.create(Object(object));
    }
    cluster.delete_pod("ended");
    for (kind, path) in [(Kind::Node, "/api/v1/nodes"), (Kind::Pod, PODS)] {
        let (list, expected) = (converted(&cluster, path), cluster.api.list(path));
        assert_eq!(raw::items(&list["items"]).len(), expected.len());
        for (mut ours, Object(mut theirs)) in raw::items(&list["items"]).iter().cloned().zip(expected) {
            let decoded = |object: &Value| decode::object(kind, &object.to_string()).unwrap();
            assert_eq!(decoded(&ours), decoded(&theirs));
            for object in [&mut ours, &mut theirs] {
                raw::set(object, "kind", raw::kind(&list).trim_end_matches("List"));
                slim(object);
            }
            assert_eq!(ours, theirs);
        }
    }
    let page = converted(&cluster, &format!("{PODS}?limit=1"));
    let rest =
        converted(&cluster, &format!("{PODS}?limit=1&continue={}", raw::text(&page["metadata"]["continue"])));
    assert_eq!([&page, &rest].map(|page| raw::name(&page["items"][0])), ["ended", "waiting"]);
}

fn a_watch_has_its_objects_and_its_errors() {
    let mut cluster = Cluster::with([node("a", 1)]);
    // A server remembers no version from before its start.
    cluster.restart_apiserver();
    let first_event = |version: &str| -> Value {
        let stream = as_protobuf(
            &cluster,
            &format!("/api/v1/nodes?watch=true&timeoutSeconds=1&resourceVersion={version}"),
        );
        let (length, frames) = stream.split_first_chunk().unwrap();
        let json = protobuf::event_to_json(&frames[..u32::from_be_bytes(*length) as usize]).unwrap();
        serde_json::from_str(&json).unwrap()
    };
    let added = first_event("0");
    assert_eq!((raw::text(&added["type"]), raw::name(&added["object"])), ("ADDED", "a"));
    let expired = first_event("1");
    assert_eq!((raw::text(&expired["type"]), expired["object"]["code"].as_u64()), ("ERROR", Some(410)));

    let ahead = format!("/api/v1/nodes?resourceVersion={}", u32::MAX);
    let refusal = converted(&cluster, &ahead);
    assert_eq!(refusal["details"]["causes"][0]["reason"], "ResourceVersionTooLarge", "{refusal}");
}
