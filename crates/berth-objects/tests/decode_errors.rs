//! An object that cannot be decoded is reported with the field at fault.

use berth_core::model::Kind;
use berth_objects::decode;
use serde_json::json;

#[test]
fn the_field_is_named_however_the_json_is_laid_out() {
    let requests =
        |memory| json!({"containers": [{"name": "é"}, {"resources": {"requests": {"memory": memory}}}]});
    let memory = "spec.containers[1].resources.requests.memory";
    for (spec, field) in [
        (requests(json!("1GB")), memory),
        (requests(json!(["1"])), memory),
        (requests(json!({"a": 1})), memory),
        (requests(json!(true)), memory),
        (json!({"priority": "high", "schedulerName": "a"}), "spec.priority"),
        (json!({"priority": 1e12}), "spec.priority"),
        (json!({"nodeName": 7}), "spec.nodeName"),
        (json!({"nodeName": ["a"]}), "spec.nodeName"),
        (json!({"nodeSelector": {"a.b/c": {"d": 1}}}), "spec.nodeSelector.a.b/c"),
        (json!({"containers": {"name": "a"}}), "spec.containers"),
        (json!({"containers": [{}, 7, {}]}), "spec.containers[1]"),
        (json!({"containers": [{"ports": [{"hostPort": null}]}]}), "spec.containers[0].ports[0].hostPort"),
    ] {
        let pod = json!({"metadata": {"name": "p"}, "spec": spec, "status": {}});
        for text in [format!("{pod}"), format!("{pod:#}")] {
            let error = decode::object(Kind::Pod, &text).unwrap_err();
            assert_eq!(error.field, field, "{error} in {text}");
            assert!(!error.problem.contains("line"), "{error}");
        }
    }
}

#[test]
fn a_missing_field_is_blamed_on_the_object_that_lacks_it() {
    let class = json!({"spec": {"selectors": [{"cel": {"expression": "true"}}, {"cel": {"other": 1}}]}});
    let error = decode::object(Kind::DeviceClass, &class.to_string()).unwrap_err();
    assert_eq!(error.to_string(), "spec.selectors[1].cel: missing field `expression`");
}

#[test]
fn text_that_is_no_object_is_blamed_as_a_whole() {
    for text in ["", "7", "{\"spec\": "] {
        assert_eq!(decode::object(Kind::Node, text).unwrap_err().field, ".", "{text}");
    }
}
