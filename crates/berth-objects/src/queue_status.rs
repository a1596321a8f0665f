//! A Queue's status, as it is stored.

use berth_core::model::{QueueReport, QuotaResource, ResourceReport};
use serde_json::{Map, Value, json};

/// Of the `status` subresource.
pub fn path(report: &QueueReport) -> String {
    format!("/apis/berth.dev/v1/queues/{}/status", report.name)
}

pub fn status(QueueReport { resources, waiting, problem, .. }: &QueueReport) -> Value {
    let (mut used, mut share, mut models) = (Map::new(), Map::new(), Vec::new());
    for report @ ResourceReport { resource, .. } in resources {
        let [its_use, its_share] = [report.used, report.share].map(|amount| resource.quantity(amount));
        match resource {
            QuotaResource::Model(model) => {
                models.push(json!({"model": model, "used": its_use, "share": its_share}))
            }
            QuotaResource::Resource(name) => {
                used.insert(name.to_string(), its_use.into());
                share.insert(name.to_string(), its_share.into());
            }
        }
    }
    let ready = match problem {
        None => json!({"type": "Ready", "status": "True", "reason": "Valid"}),
        Some(problem) => json!({"type": "Ready", "status": "False", "reason": "Invalid", "message": problem}),
    };
    json!({"used": used, "share": share, "models": models, "waiting": waiting, "conditions": [ready]})
}
