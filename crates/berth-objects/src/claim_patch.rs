//! The strategic merge patches that change a ResourceClaim, and the claim for a pod's extended resources.

use berth_core::{
    model::{
        Quantity,
        devices::{Allocated, Allocation, ClaimEdit, ClaimWrite, ExtendedClaim, ResourceClaim},
    },
    protocol::PodRef,
};
use serde_json::{Value, json};

/// The URL path of the patch. Every edit but adding the finalizer goes to the status subresource.
pub fn path(ClaimWrite { claim, edit, .. }: &ClaimWrite) -> String {
    let subresource = if *edit == ClaimEdit::Protect { "" } else { "/status" };
    format!(
        "/apis/resource.k8s.io/v1/namespaces/{}/resourceclaims/{}{subresource}",
        claim.namespace, claim.name
    )
}

/// The patch. The API server merges its finalizers and consumers with those that the claim has.
pub fn body(write: &ClaimWrite) -> Value {
    let mut patch = json!({"metadata": {"resourceVersion": write.resource_version}});
    match &write.edit {
        ClaimEdit::Protect => patch["metadata"]["finalizers"] = json!([ResourceClaim::FINALIZER]),
        ClaimEdit::Reserve { consumer, allocation } => {
            patch["status"]["reservedFor"] =
                json!([{"resource": consumer.resource, "name": consumer.name, "uid": consumer.uid}]);
            if let Some(allocation) = allocation {
                patch["status"]["allocation"] = allocation_json(allocation);
            }
        }
        ClaimEdit::Deallocate => {
            patch["status"] = json!({"allocation": null, "reservedFor": null, "devices": null});
        }
    }
    patch
}

/// The claim to create. Kubernetes deletes it with its pod.
pub fn extended_claim(pod: &PodRef, ExtendedClaim { claim, .. }: &ExtendedClaim) -> Value {
    let requests = claim.requests.iter().flatten().map(|request| {
        let exactly =
            json!({"deviceClassName": request.class, "allocationMode": "ExactCount", "count": request.count});
        json!({"name": request.name, "exactly": exactly})
    });
    let owner =
        json!({"apiVersion": "v1", "kind": "Pod", "name": pod.key.name, "uid": pod.uid, "controller": true});
    json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {
            "namespace": claim.key.namespace,
            "name": claim.key.name,
            "annotations": {"resource.kubernetes.io/extended-resource-claim": "true"},
            "ownerReferences": [owner],
        },
        "spec": {"devices": {"requests": Value::from_iter(requests)}},
    })
}

/// The pod's `status.extendedResourceClaimStatus`.
pub fn extended_status(ExtendedClaim { claim, mappings }: &ExtendedClaim) -> Value {
    let mappings = mappings.iter().map(
        |it| json!({"containerName": it.container, "resourceName": it.resource, "requestName": it.request}),
    );
    json!({"resourceClaimName": claim.key.name, "requestMappings": Value::from_iter(mappings)})
}

fn allocation_json(allocation: &Allocation) -> Value {
    let results = allocation.devices.iter().map(|Allocated { request, device, share, admin_access, conditions }| {
        let mut result =
            json!({"request": request, "driver": device.pool.driver, "pool": device.pool.name, "device": device.name});
        if let Some(tolerations) = allocation.tolerations.get(request) {
            result["tolerations"] = json!(tolerations);
        }
        if let Some(share) = share {
            let consumed = share.consumed.iter().map(|(name, &amount)| (name.as_str(), Quantity::from_millis(amount).to_string()));
            (result["shareID"], result["consumedCapacity"]) = (json!(share.id), Value::from_iter(consumed));
        }
        if *admin_access {
            result["adminAccess"] = true.into();
        }
        if !conditions.ready.is_empty() {
            (result["bindingConditions"], result["bindingFailureConditions"]) = (json!(conditions.ready), json!(conditions.failed));
        }
        result
    });
    let config = allocation.config.iter().map(|config| {
        let source = if config.from_class { "FromClass" } else { "FromClaim" };
        json!({"source": source, "requests": config.requests, "opaque": config.opaque})
    });
    let mut json =
        json!({"devices": {"results": Value::from_iter(results), "config": Value::from_iter(config)}});
    if let Some(selector) = &allocation.node_selector {
        json["nodeSelector"] = json!(selector);
    }
    json
}
