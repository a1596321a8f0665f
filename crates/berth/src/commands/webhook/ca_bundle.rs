//! Keeps a certificate in the `caBundle` of a MutatingWebhookConfiguration.
//!
//! Each replica has a certificate of its own, and a restart makes another. Nobody can tell which are still in
//! use, so the bundle is a queue: new certificates go last, and the first fall out. A running replica moves its
//! own to the back before it gets near the front, so only the certificates of stopped replicas fall out.

use berth_kube::{Api, api};
use k8s_openapi::{ByteString, api::admissionregistration::v1::MutatingWebhookConfiguration};
use serde_json::json;

/// More replicas than this would take turns to go to the back, for ever.
const MAX_REPLICAS: usize = 8;
const MAX_CERTIFICATES: usize = 2 * MAX_REPLICAS;
const PEM_END: &str = "-----END CERTIFICATE-----";

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(
        "permission denied: these credentials must be able to get and patch it, as the ClusterRole in \
         manifests/webhook/base/rbac.yaml allows"
    )]
    Denied,
    #[error("it does not exist, or has no webhooks")]
    Missing,
    #[error("someone else changed it at the same time")]
    Conflict,
    #[error("{0}")]
    Failed(String),
}

impl From<api::Error> for Error {
    fn from(error: api::Error) -> Self {
        match error.code() {
            Some(403) => Self::Denied,
            Some(404) => Self::Missing,
            Some(409) => Self::Conflict,
            _ => Self::Failed(error.to_string()),
        }
    }
}

/// Makes every webhook of the configuration trust a PEM certificate. Returns whether that took a write.
pub async fn publish(api: &Api, configuration: &str, certificate: &str) -> Result<bool, Error> {
    let path = format!("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{configuration}");
    let MutatingWebhookConfiguration { metadata, webhooks } = api::parse(&api.read(&path).await?)?;
    let mut changes = Vec::new();
    for webhook in webhooks.filter(|all| !all.is_empty()).ok_or(Error::Missing)? {
        let ByteString(bundle) = webhook.client_config.ca_bundle.unwrap_or_default();
        if let Some(bundle) = including(&String::from_utf8_lossy(&bundle), certificate) {
            changes
                .push(json!({"name": webhook.name, "clientConfig": {"caBundle": ByteString(bundle.into())}}));
        }
    }
    if changes.is_empty() {
        return Ok(false);
    }
    // The precondition keeps two replicas from dropping each other's certificates.
    let patch = json!({"metadata": {"resourceVersion": metadata.resource_version}, "webhooks": changes});
    api.strategic_patch(&path, &patch).await?;
    Ok(true)
}

/// The bundle with the certificate at its back, or `None` if it is near enough to the back already.
fn including(bundle: &str, certificate: &str) -> Option<String> {
    let certificate = certificate.trim();
    let mut queue: Vec<_> =
        bundle.split_inclusive(PEM_END).map(str::trim).filter(|block| block.ends_with(PEM_END)).collect();
    if queue.iter().rev().take(MAX_REPLICAS).any(|block| *block == certificate) {
        return None;
    }
    queue.retain(|block| *block != certificate);
    queue.push(certificate);
    queue.drain(..queue.len().saturating_sub(MAX_CERTIFICATES));
    Some(queue.join("\n") + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn certificate(id: usize) -> String {
        format!("-----BEGIN CERTIFICATE-----\n{id}\n{PEM_END}\n")
    }

    /// True if the bundle changed.
    fn visit(bundle: &mut String, id: usize) -> bool {
        including(bundle, &certificate(id)).map(|new| *bundle = new).is_some()
    }

    #[test]
    fn a_placeholder_is_replaced() {
        assert_eq!(including("\nnone yet", &certificate(1)), Some(certificate(1)));
    }

    #[test]
    fn a_replica_that_keeps_restarting_never_pushes_out_a_steady_one() {
        let mut bundle = certificate(0);
        for restart in 1..100 {
            visit(&mut bundle, restart);
            assert!(bundle.contains(&certificate(0)) && bundle.contains(&certificate(restart)));
            visit(&mut bundle, 0);
        }
        assert_eq!(bundle.matches(PEM_END).count(), MAX_CERTIFICATES);
    }

    #[test]
    fn the_most_replicas_that_are_supported_come_to_rest() {
        let mut bundle: String = (0..MAX_CERTIFICATES).map(certificate).collect();
        let mut round = || (0..MAX_REPLICAS).filter(|replica| visit(&mut bundle, replica * 2)).count();
        assert_eq!([round(), round()], [MAX_REPLICAS, 0]);
    }
}
