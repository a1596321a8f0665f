//! The numbers of the fields are checked against a real server, in `berth-e2e`.

use serde_json::{Value, json};

use super::*;
use crate::{
    kinds,
    manifest::schema,
    wire::probe::{Found, probe},
};

fn varint(number: u64, value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    for part in [number << 3, value] {
        leb128::write::unsigned(&mut bytes, part).unwrap();
    }
    bytes
}

fn nested(number: u64, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let mut bytes = varint(number, content.len() as u64);
    bytes[0] |= 2;
    [bytes, content].concat()
}

fn pod(parts: &[&[u8]]) -> Vec<u8> {
    [MAGIC, &nested(1, &[&nested(2, &[b"Pod"])]), &nested(2, parts)].concat()
}

fn converted(bytes: &[u8]) -> Value {
    serde_json::from_str(&object_to_json(bytes).unwrap()).unwrap()
}

#[test]
fn a_zero_stays_only_where_json_has_it_and_unknown_fields_are_skipped() {
    let fixed = [[0xf9, 1].as_slice(), &[0; 8], &[0xfd, 1], &[0; 4]].concat();
    let spec = nested(
        2,
        &[&varint(4, 0), &nested(10, &[]), &varint(11, 0), &varint(25, -5_i64 as u64), &varint(99, 1)],
    );
    let expected = json!({"kind": "Pod", "spec": {"terminationGracePeriodSeconds": 0, "priority": -5}});
    assert_eq!(converted(&pod(&[&spec, &fixed])), expected);
}

#[test]
fn text_and_times_that_json_cannot_hold_do_not_fail_the_list() {
    let label = nested(11, &[&nested(1, &[b"k"]), &nested(2, &[b"\"\xff"])]);
    let metadata = nested(1, &[&nested(8, &[&varint(1, 1 << 60)]), &label]);
    let expected = json!({"creationTimestamp": 1_u64 << 60, "labels": {"k": "\"\u{fffd}"}});
    assert_eq!(converted(&pod(&[&metadata]))["metadata"], expected);
}

#[test]
fn damage_to_any_byte_is_read_or_refused_and_a_cut_is_refused() {
    let volume = nested(1, &[&nested(1, &[b"data"]), &nested(2, &[&nested(10, &[&nested(1, &[b"claim"])])])]);
    let overhead = nested(32, &[&nested(1, &[b"cpu"]), &nested(2, &[&nested(1, &[b"1"])])]);
    let object = pod(&[
        &nested(1, &[&nested(8, &[&varint(1, 60)])]),
        &nested(2, &[&volume, &varint(4, 30), &overhead]),
    ]);
    let frame = [nested(1, &[b"ADDED"]), nested(2, &[&nested(1, &[&object])])].concat();
    let event: Value = serde_json::from_str(&event_to_json(&frame).unwrap()).unwrap();
    assert_eq!(
        event["object"]["spec"]["volumes"],
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": "claim"}}])
    );
    assert!(event_to_json(&frame[..frame.len() - 1]).is_err());
    for (position, byte) in
        (0..frame.len()).flat_map(|position| (0..=u8::MAX).map(move |byte| (position, byte)))
    {
        let mut damaged = frame.clone();
        damaged[position] = byte;
        if let Ok(json) = event_to_json(&damaged) {
            assert!(serde_json::from_str::<Value>(&json).is_ok(), "{json}");
        }
    }
}

fn find(message: Message, name: &str) -> Option<&'static Field> {
    message.iter().find_map(|field| match (field.label, field.of) {
        (Label::Inline, Type::Message(inner)) => find(inner, name),
        _ => (field.name == name).then_some(field),
    })
}

/// Collects the fields at and below `path` that the API has, that are `needed`, and that the message lacks.
fn find_lost(
    upstream: fn(&[&str]) -> Found,
    path: &[&str],
    message: Message,
    needed: &dyn Fn(&[&str]) -> bool,
    lost: &mut Vec<String>,
) {
    let Found::Struct(_, names) = upstream(path) else { return };
    for name in names.iter().filter(|name| !path.is_empty() || find(messages::TYPE_META, name).is_none()) {
        let path = [path, &[name]].concat();
        match find(message, name).map(|field| field.of) {
            Some(Type::Message(inner)) => find_lost(upstream, &path, inner, needed, lost),
            None if needed(&path) => lost.push(path.join(".")),
            _ => {}
        }
    }
}

#[test]
fn every_field_that_is_decoded_or_kept_has_a_number() {
    use k8s_openapi::api::core::v1::{Node, Pod};
    for (kind, upstream) in [("Pod", probe::<Pod> as fn(&[&str]) -> Found), ("Node", probe::<Node>)] {
        let decoder = kinds::watched().find(|(_, it)| it.kind == kind).unwrap().1.watched.unwrap().probe;
        let is_needed = |path: &[&str]| {
            let (name, parent) = path.split_last().unwrap();
            matches!(decoder(parent), Found::Struct(_, read) if read.contains(name))
                || schema::keeps(kind, path)
        };
        let lost_by = |message| {
            let mut lost = Vec::new();
            find_lost(upstream, &[], message, &is_needed, &mut lost);
            lost
        };
        assert_eq!(lost_by(of_kind(kind).unwrap()), [""; 0], "add these to protobuf/messages.rs");
        assert_eq!(lost_by(&[]), ["metadata", "spec", "status"]);
    }
}
