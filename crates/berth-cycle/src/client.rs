//! How a cycle calls an API server: it waits out an outage, and decodes only the fields that it needs.

use std::time::Duration;

use anyhow::{Context, Result};
use berth_kube::{
    Api,
    listing::{self, Selector},
};
use serde::de::DeserializeOwned;
use serde_json::Value;

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Long enough for an upgrade of the API server itself.
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

pub fn with_retries(api: &Api) -> Api {
    api.with_timeout(CALL_TIMEOUT).retrying_for(LONGEST_OUTAGE)
}

/// Returns `None` if there is no such object.
pub async fn get<T: DeserializeOwned>(api: &Api, path: &str) -> Result<Option<T>> {
    let object = api.get::<Value>(path).await.with_context(|| format!("GET {path}"))?;
    object.as_ref().map(T::deserialize).transpose().with_context(|| format!("GET {path}"))
}

pub async fn list<T: DeserializeOwned>(api: &Api, path: &str, selector: Selector<'_>) -> Result<Vec<T>> {
    let objects = listing::list(api, path, selector).await.with_context(|| format!("GET {path}"))?;
    objects.iter().map(|object| T::deserialize(object).with_context(|| format!("GET {path}"))).collect()
}
