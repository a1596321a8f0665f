//! Asks the API server which kinds it has.

use berth_objects::{decode::Resource, kinds::Collection};
use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;

use crate::api::{Api, Error};

pub async fn is_served(api: &Api, resource: &Resource) -> Result<bool, Error> {
    // Every supported server has the core group's kinds.
    if resource.group.is_empty() {
        return Ok(true);
    }
    let path = format!("/apis/{}", Collection::from(resource).api_version());
    match api.call(Method::GET, &path, None).await {
        Ok(body) => {
            let list: APIResourceList =
                serde_json::from_slice(&body).map_err(|error| Error::no_answer(&error))?;
            Ok(list.resources.iter().any(|served| served.name == resource.plural))
        }
        Err(error) if error.code() == Some(404) => Ok(false),
        Err(error) => Err(error),
    }
}
