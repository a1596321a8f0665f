//! The record's ConfigMap.

use anyhow::{Result, anyhow, bail};
use berth_objects::raw;
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::api::Api;
use crate::{Record, record};

const KEY: &str = "record.json";

pub struct Store {
    api: Api,
    namespace: String,
    pub name: String,
    /// As last read or written, with its `resourceVersion`.
    stored: Option<(Record, Value)>,
}

impl Store {
    pub fn new(api: Api, selector: &str) -> Self {
        let namespace = api.0.default_namespace().to_owned();
        Self { api, namespace, name: record::name_for(selector), stored: None }
    }

    /// What the cycle's nodes are marked with.
    pub fn claim(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn has_record(&self) -> bool {
        self.stored.is_some()
    }

    pub async fn load(&mut self) -> Result<Option<Record>> {
        let Some(map) = self.api.get(&self.path()).await? else { return Ok(None) };
        let record = Record::parse(raw::text(&map["data"][KEY]))
            .map_err(|problem| anyhow!("ConfigMap {}: {KEY}: {problem}", self.claim()))?;
        self.stored = Some((record.clone(), map["metadata"]["resourceVersion"].clone()));
        Ok(Some(record))
    }

    /// Fails if anybody else has written it, so a process that has lost its Lease unawares goes no further.
    pub async fn save(&mut self, record: &Record) -> Result<()> {
        if self.stored.as_ref().is_some_and(|(stored, _)| stored == record) {
            return Ok(());
        }
        let version = self.stored.as_ref().map(|(_, version)| version);
        let map = json!({
            "metadata": {"name": self.name, "resourceVersion": version, "labels": {"app.kubernetes.io/managed-by": "berth"}},
            "data": {KEY: serde_json::to_string(record)?},
        });
        let reply = match version {
            Some(_) => self.api.send(Method::PUT, &self.path(), &map).await?,
            None => self.api.send(Method::POST, &self.collection(), &map).await?,
        };
        if reply.status != StatusCode::CONFLICT {
            self.stored = Some((record.clone(), reply.ok()?["metadata"]["resourceVersion"].clone()));
            return Ok(());
        }
        // Our own write, repeated after its reply was lost?
        let ours = self.stored.take();
        if self.load().await?.as_ref() != Some(record) {
            self.stored = ours;
            bail!("somebody else has changed the record, the ConfigMap {}", self.claim());
        }
        Ok(())
    }

    pub async fn delete(&mut self) -> Result<()> {
        self.api.send(Method::DELETE, &self.path(), &Value::Null).await?.found()?;
        self.stored = None;
        Ok(())
    }

    fn collection(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps", self.namespace)
    }

    fn path(&self) -> String {
        format!("{}/{}", self.collection(), self.name)
    }
}
