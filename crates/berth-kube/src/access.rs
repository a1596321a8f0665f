//! Asks the API server which kinds it serves, and what these credentials may do with them. Every permission is
//! checked at the start, so that one message names all that are missing.

use std::{collections::BTreeSet, fmt};

use berth_objects::kinds::{self, Collection};
use http::Request;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{self, Api, no_answer, within};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub verb: &'static str,
    pub group: &'static str,
    /// The resource with its subresource, as RBAC writes it.
    pub resource: &'static str,
}

impl Permission {
    pub const fn new(verb: &'static str, group: &'static str, resource: &'static str) -> Self {
        Self { verb, group, resource }
    }

    pub fn to_follow(resource: &Collection) -> [Self; 2] {
        ["list", "watch"].map(|verb| Self::new(verb, resource.group, resource.plural))
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(f, "{} {}{dot}{}", self.verb, self.resource, self.group)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "permission denied: these credentials may not {missing}; bind them to a ClusterRole that allows it, \
         such as the one in {manifest}"
    )]
    Denied { missing: String, manifest: &'static str },
    #[error("cannot check the permissions of these credentials")]
    Unanswered(#[from] api::Error),
}

#[derive(Deserialize)]
struct ApiResourceList {
    resources: Vec<Value>,
}

/// The manifest that grants the scheduler's permissions.
pub const SCHEDULER_RBAC: &str = "manifests/rbac.yaml";

/// Asks the server about each permission. The error names all that are missing, and the `manifest` that grants them.
pub async fn require(
    api: &Api,
    permissions: &BTreeSet<Permission>,
    manifest: &'static str,
) -> Result<(), Error> {
    let mut denied = Vec::new();
    for permission in permissions {
        if !is_allowed(api, permission).await? {
            denied.push(permission.to_string());
        }
    }
    none_denied(&denied, manifest)
}

/// The kinds that berth cannot do without, among those that the server has.
pub async fn required_kinds(api: &Api) -> Vec<Collection> {
    let mut kinds = Vec::new();
    for (_, resource) in kinds::watched() {
        if !resource.optional && is_served(api, &resource).await != Ok(false) {
            kinds.push(resource);
        }
    }
    kinds
}

pub(crate) async fn is_served(api: &Api, resource: &Collection) -> Result<bool, api::Error> {
    // Every supported server has the core group's kinds.
    if resource.group.is_empty() {
        return Ok(true);
    }
    let list: Option<ApiResourceList> = api.get(&format!("/apis/{}", resource.api_version())).await?;
    Ok(list.is_some_and(|list| list.resources.iter().any(|served| served["name"] == resource.plural)))
}

/// Checks the right to list and watch by trying both. An access review would be a POST, and
/// `berth run --shadow` sends none.
pub async fn try_to_follow(api: &Api, resources: &[Collection]) -> Result<(), Error> {
    let mut denied = Vec::new();
    for resource in resources {
        // Without a version, the server can take 3 s to bring its cache up to date before it answers a watch.
        let queries = ["limit=1", "watch=true&timeoutSeconds=1&resourceVersion=0"];
        for (permission, query) in Permission::to_follow(resource).into_iter().zip(queries) {
            let request = Request::get(format!("{}?{query}", resource.path())).body(Vec::new());
            match within(api::DEFAULT_TIMEOUT, api.open(request.map_err(no_answer)?)).await? {
                Err(error) if error.code() == Some(403) => denied.push(permission.to_string()),
                Err(error @ api::Error::NoAnswer(_)) => return Err(error.into()),
                _ => {}
            }
        }
    }
    none_denied(&denied, SCHEDULER_RBAC)
}

fn none_denied(denied: &[String], manifest: &'static str) -> Result<(), Error> {
    if denied.is_empty() { Ok(()) } else { Err(Error::Denied { missing: denied.join(", "), manifest }) }
}

async fn is_allowed(api: &Api, permission: &Permission) -> Result<bool, api::Error> {
    let Permission { verb, group, resource } = permission;
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource});
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": attributes},
    });
    let reply = api.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review).await?;
    Ok(api::parse::<Value>(&reply)?["status"]["allowed"] == true)
}
