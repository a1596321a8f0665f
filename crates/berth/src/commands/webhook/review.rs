//! Answers an AdmissionReview. It has no side effects, so a dry run is treated like any other request.
//!
//! kube's own review types are not used: they write the patch as an array of numbers, not as base64.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use berth_core::Config;
use berth_requests::{Adjusted, RECORD_ANNOTATION, Rules, Workload, adjust, chain_records};
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::{debug, info};

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
    kind: Kind,
    operation: String,
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    object: Value,
}

#[derive(Deserialize)]
struct Kind {
    #[serde(default)]
    group: String,
    kind: String,
}

struct Profile {
    rules: Rules,
    bursting: bool,
}

pub struct Reviewer {
    /// The profiles that have request rules, by scheduler name.
    profiles: BTreeMap<String, Profile>,
}

impl Reviewer {
    pub fn new(config: &Config) -> Result<Self> {
        let mut profiles = BTreeMap::new();
        for profile in &config.profiles {
            let (name, Some(settings)) = (&profile.scheduler_name, &profile.request_rules) else { continue };
            let rules =
                Rules::configured(settings).with_context(|| format!("the rules of profile {name}"))?;
            profiles.insert(name.to_string(), Profile { rules, bursting: settings.bursting });
        }
        ensure!(!profiles.is_empty(), "no profile has requestRules, so the webhook would have nothing to do");
        Ok(Self { profiles })
    }

    pub fn scheduler_names(&self) -> Vec<&str> {
        self.profiles.keys().map(String::as_str).collect()
    }

    pub fn review(&self, body: &[u8]) -> serde_json::Result<Value> {
        let Review { request } = serde_json::from_slice(body)?;
        let mut response = match self.profile_for(&request) {
            Some(profile) => decide(profile, &request)?,
            None => json!({"allowed": true}),
        };
        response["uid"] = request.uid.into();
        Ok(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    }

    /// Only new pods are adjusted. The shipped configuration sends nothing else, but a user may edit it.
    fn profile_for(&self, Request { kind, operation, object, .. }: &Request) -> Option<&Profile> {
        if !(kind.group.is_empty() && kind.kind == "Pod" && operation == "CREATE") {
            return None;
        }
        self.profiles.get(object["spec"]["schedulerName"].as_str()?)
    }
}

fn decide(profile: &Profile, Request { namespace, object: pod, .. }: &Request) -> serde_json::Result<Value> {
    // A controller's pod gets its name only after admission.
    let name = ["name", "generateName"].iter().find_map(|field| pod["metadata"][field].as_str());
    let workload = Workload { kind: "Pod", namespace, name: name.unwrap_or_default() };
    let Adjusted { mut template, warnings, record, .. } =
        match adjust(&profile.rules, profile.bursting, &workload, pod) {
            Ok(adjusted) => adjusted,
            Err(refusal) => {
                let message = refusal.to_string();
                info!(namespace, pod = name, why = message, "refused");
                return Ok(json!({"allowed": false, "status": {"code": 400, "message": message}}));
            }
        };
    if let Some(record) = record {
        let earlier = pod["metadata"]["annotations"][RECORD_ANNOTATION].as_str();
        let record = earlier.and_then(|earlier| chain_records(earlier, &record)).unwrap_or(record);
        json_patch::merge(&mut template, &json!({"metadata": {"annotations": {RECORD_ANNOTATION: record}}}));
    }
    let patch = json_patch::diff(pod, &template);
    let mut response = json!({"allowed": true, "warnings": warnings});
    if !patch.is_empty() {
        debug!(namespace, pod = name, "adjusted");
        response["patchType"] = "JSONPatch".into();
        response["patch"] = json!(ByteString(serde_json::to_vec(&patch)?));
    }
    Ok(response)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bare_pod(scheduler: &str) -> Value {
        json!({"metadata": {"generateName": "web-"}, "spec": {"schedulerName": scheduler, "containers": [{"name": "app"}]}})
    }

    fn respond(operation: &str, kind: &str, object: &Value) -> Value {
        let request = json!({"uid": "7", "kind": {"kind": kind}, "operation": operation, "namespace": "shop", "object": object});
        let body = json!({"request": request}).to_string();
        Reviewer::new(&Config::default()).unwrap().review(body.as_bytes()).unwrap()["response"].take()
    }

    #[test]
    fn only_new_pods_of_a_profile_with_rules_are_touched() {
        for (operation, kind, object) in [
            ("CREATE", "Pod", bare_pod("berth")),
            ("CREATE", "Pod", bare_pod("default-scheduler")),
            ("UPDATE", "Pod", bare_pod("berth-autopilot")),
            ("CREATE", "Job", bare_pod("berth-autopilot")),
            ("CREATE", "Pod", Value::Null),
        ] {
            assert_eq!(respond(operation, kind, &object), json!({"uid": "7", "allowed": true}), "{object}");
        }
    }

    #[test]
    fn a_second_review_changes_nothing() {
        let mut pod = bare_pod("berth-autopilot");
        let first = respond("CREATE", "Pod", &pod);
        assert!(first["warnings"][0].as_str().unwrap().contains("shop/web-"), "{first}");
        let patch: ByteString = serde_json::from_value(first["patch"].clone()).unwrap();
        json_patch::patch(&mut pod, &serde_json::from_slice::<json_patch::Patch>(&patch.0).unwrap()).unwrap();

        assert_eq!(respond("CREATE", "Pod", &pod), json!({"uid": "7", "allowed": true, "warnings": []}));
    }
}
