//! The ConfigMap that holds the record.

use anyhow::{Context, Result, anyhow, bail};
use berth_kube::{Api, store::Store};

use crate::Record;

const KEY: &str = "record.json";

pub struct RecordStore {
    store: Store,
    /// The ConfigMap's `namespace/name`, which the cycle writes on its nodes.
    pub owner: String,
}

impl RecordStore {
    pub fn new(api: &Api, name: &str) -> Self {
        Self { store: Store::new(api.clone(), name, KEY), owner: format!("{}/{name}", api.namespace()) }
    }

    pub async fn load(&mut self) -> Result<Option<Record>> {
        let text = self.store.load().await.context("cannot read the record")?;
        text.map(Record::parse)
            .transpose()
            .map_err(|problem| anyhow!("ConfigMap {}: {KEY}: {problem}", self.owner))
    }

    pub async fn save(&mut self, record: &Record) -> Result<()> {
        match self.store.save(&serde_json::to_string(record)?).await {
            Err(error) if error.is_conflict() => {
                bail!("somebody else has changed the record, the ConfigMap {}", self.owner)
            }
            result => Ok(result?),
        }
    }

    pub async fn delete(&mut self) -> Result<()> {
        self.store.delete().await.context("cannot delete the record")
    }
}
