//! Asks at the start for every permission that berth will need, so that all that are missing make one
//! message and not a stream of failures later.

use std::{collections::BTreeSet, fmt};

use berth_objects::{
    decode::{RESOURCES, Resource},
    kinds::Collection,
};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::{Api, Client, api::PostParams, client::Body};

use crate::{PATIENCE, describe, discovery::is_served};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub verb: &'static str,
    pub group: &'static str,
    /// With its subresource, as RBAC writes it.
    pub resource: &'static str,
}

impl Permission {
    pub const fn new(verb: &'static str, group: &'static str, resource: &'static str) -> Self {
        Self { verb, group, resource }
    }

    pub fn to_follow(resource: &Resource) -> [Self; 2] {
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
        "permission denied: these credentials may not {0}; bind them to a ClusterRole that allows it, \
         such as the one in manifests/rbac.yaml"
    )]
    Denied(String),
    #[error("cannot check permissions: {0}; check the credentials in the kubeconfig")]
    Unanswered(String),
}

/// Asks the server about each permission, and names all that are missing.
pub async fn require(client: &Client, permissions: &BTreeSet<Permission>) -> Result<(), Error> {
    let api = Api::<SelfSubjectAccessReview>::all(client.clone());
    let mut denied = Vec::new();
    for permission in permissions {
        if !answer(is_allowed(&api, permission)).await? {
            denied.push(permission.to_string());
        }
    }
    verdict(&denied)
}

/// The kinds that berth cannot do without, among those that the server has.
pub async fn required_kinds(client: &Client) -> Vec<Resource> {
    let mut kinds = Vec::new();
    for resource in RESOURCES {
        if !resource.optional && is_served(&crate::api::Api::new(client.clone()), resource).await != Ok(false)
        {
            kinds.push(*resource);
        }
    }
    kinds
}

/// Checks the right to list and watch by trying both. An access review would be a POST, and
/// `berth run --shadow` sends none.
pub async fn try_to_follow(client: &Client, resources: &[Resource]) -> Result<(), Error> {
    let mut denied = Vec::new();
    for resource in resources {
        // Without a version, the server can take 3 s to bring its cache up to date before it answers a watch.
        let queries = ["limit=1", "watch=true&timeoutSeconds=1&resourceVersion=0"];
        for (permission, query) in Permission::to_follow(resource).into_iter().zip(queries) {
            let request = http::Request::get(format!("{}?{query}", Collection::from(resource).path()))
                .body(Body::empty());
            let request = request.map_err(|error| Error::Unanswered(describe(&error)))?;
            if answer(client.send(request)).await?.status() == http::StatusCode::FORBIDDEN {
                denied.push(permission.to_string());
            }
        }
    }
    verdict(&denied)
}

async fn answer<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(PATIENCE, call).await {
        Ok(result) => result.map_err(|error| Error::Unanswered(describe(&error))),
        Err(_) => Err(Error::Unanswered(format!("no answer in {PATIENCE:?}"))),
    }
}

fn verdict(denied: &[String]) -> Result<(), Error> {
    if denied.is_empty() { Ok(()) } else { Err(Error::Denied(denied.join(", "))) }
}

async fn is_allowed(api: &Api<SelfSubjectAccessReview>, permission: &Permission) -> kube::Result<bool> {
    let mut parts = permission.resource.split('/').map(str::to_owned);
    let attributes = ResourceAttributes {
        verb: Some(permission.verb.into()),
        group: Some(permission.group.into()),
        resource: parts.next(),
        subresource: parts.next(),
        ..Default::default()
    };
    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let review =
        api.create(&PostParams::default(), &SelfSubjectAccessReview { spec, ..Default::default() }).await?;
    Ok(review.status.is_some_and(|status| status.allowed))
}
