//! Asks the API server which kinds it has.

use berth_objects::kinds::Collection;
use serde::Deserialize;

use crate::api::{Api, Error};

#[derive(Deserialize)]
struct ApiResourceList {
    resources: Vec<ApiResource>,
}

#[derive(Deserialize)]
struct ApiResource {
    name: String,
}

pub async fn is_served(api: &Api, resource: &Collection) -> Result<bool, Error> {
    // Every supported server has the core group's kinds.
    if resource.group.is_empty() {
        return Ok(true);
    }
    let path = format!("/apis/{}", resource.api_version());
    let list: Option<ApiResourceList> = api.get(&path).await?;
    Ok(list.is_some_and(|list| list.resources.iter().any(|served| served.name == resource.plural)))
}
