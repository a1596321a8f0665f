//! Asks the API server which kinds it has.

use kube::Client;

use crate::{PATIENCE, decode::Resource, describe, listing::Collection};

pub async fn is_served(client: &Client, resource: &Resource) -> Result<bool, String> {
    // Every supported server has the core group's kinds.
    if resource.group.is_empty() {
        return Ok(true);
    }
    let version = Collection::from(resource).api_version();
    match tokio::time::timeout(PATIENCE, client.list_api_group_resources(&version)).await {
        Ok(Ok(list)) => Ok(list.resources.iter().any(|served| served.name == resource.plural)),
        Ok(Err(kube::Error::Api(status))) if status.code == 404 => Ok(false),
        Ok(Err(error)) => Err(describe(&error)),
        Err(_) => Err(format!("no answer about {version} in {PATIENCE:?}")),
    }
}
