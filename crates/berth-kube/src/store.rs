//! A text that is kept under one key of a ConfigMap, in berth's own namespace.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::{Api, Error, Metadata, found, parse},
    listing::{self, Selector},
};

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

#[derive(Clone)]
pub struct Store {
    api: Api,
    name: String,
    key: &'static str,
    /// The ConfigMap as this store last read or wrote it.
    seen: Option<ConfigMap>,
}

#[derive(Clone, Deserialize)]
struct ConfigMap {
    metadata: Metadata,
    #[serde(default)]
    data: HashMap<String, String>,
}

impl Store {
    pub fn new(api: Api, name: &str, key: &'static str) -> Self {
        Self { api, name: name.into(), key, seen: None }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The text as it was last loaded or saved. It is empty if the ConfigMap lacks the key.
    pub fn text(&self) -> Option<&str> {
        self.seen.as_ref().map(|map| map.data.get(self.key).map_or("", String::as_str))
    }

    /// Returns `None` if there is no ConfigMap.
    pub async fn load(&mut self) -> Result<Option<&str>, Error> {
        self.seen = self.api.get(&self.path()).await?;
        Ok(self.text())
    }

    /// Writes the text if it has changed. Fails with a conflict if anybody else has written the ConfigMap
    /// since this store saw it, so that a process that has lost its Lease unawares goes no further.
    pub async fn save(&mut self, text: &str) -> Result<(), Error> {
        if self.text() == Some(text) {
            return Ok(());
        }
        let version = self.seen.as_ref().map(|map| &map.metadata.resource_version);
        let mut map = self.config_map(text);
        map["metadata"]["resourceVersion"] = json!(version);
        let written = match version {
            Some(_) => self.api.replace(&self.path(), &map).await,
            None => self.api.create(&self.collection(), &map).await,
        };
        self.seen = Some(match written {
            // A write also conflicts with itself, when it is repeated because its reply was lost.
            Err(conflict) if conflict.is_conflict() => {
                let current: Option<ConfigMap> = self.api.get(&self.path()).await?;
                current.filter(|map| map.data.get(self.key).is_some_and(|it| it == text)).ok_or(conflict)?
            }
            reply => parse(&reply?)?,
        });
        Ok(())
    }

    /// Writes the text over whatever the ConfigMap holds.
    pub async fn overwrite(&self, text: &str) -> Result<(), Error> {
        let map = self.config_map(text);
        if found(self.api.replace(&self.path(), &map).await)?.is_none() {
            self.api.create(&self.collection(), &map).await?;
        }
        Ok(())
    }

    /// Succeeds too if there is no ConfigMap.
    pub async fn delete(&mut self) -> Result<(), Error> {
        found(self.api.delete(&self.path(), None).await)?;
        self.seen = None;
        Ok(())
    }

    fn config_map(&self, text: &str) -> Value {
        json!({"metadata": {"name": self.name, "labels": {MANAGED_BY: "berth"}}, "data": {self.key: text}})
    }

    fn collection(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps", self.api.namespace())
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection(), self.name)
    }
}

/// The texts that the stores of a namespace keep under this key.
pub async fn texts(api: &Api, namespace: &str, key: &str) -> Result<Vec<String>, Error> {
    let (path, ours) = (format!("/api/v1/namespaces/{namespace}/configmaps"), format!("{MANAGED_BY}=berth"));
    let maps = listing::list(api, &path, Selector::Labels(&ours)).await?;
    Ok(maps.iter().filter_map(|map| map["data"][key].as_str().map(String::from)).collect())
}
