//! One of the leader's records, in a ConfigMap of its own.

use anyhow::{Context, Result};
use berth_kube::{Api, store::Store};
use serde::{Serialize, de::DeserializeOwned};

use super::succeeded;

pub struct Stored {
    store: Store,
    /// What the ConfigMap holds. `None` after a write that may or may not have landed.
    text: Option<String>,
    is_writing: bool,
}

impl Stored {
    pub async fn load<T: Default + Serialize + DeserializeOwned>(
        api: &Api,
        name: &str,
        key: &'static str,
    ) -> Result<(Self, T)> {
        let mut store = Store::new(api.clone(), name, key);
        let text = store.load().await.with_context(|| format!("ConfigMap {name}"))?;
        let record = text.map(serde_json::from_str).transpose();
        let record: T = record.with_context(|| format!("ConfigMap {name}: {key}"))?.unwrap_or_default();
        Ok((Self { store, text: serde_json::to_string(&record).ok(), is_writing: false }, record))
    }

    /// The write that stores the record, if it has changed. Pass its result to [`written`](Self::written).
    pub fn write<T: Serialize>(
        &mut self,
        record: &T,
    ) -> Option<impl Future<Output = Option<String>> + use<T>> {
        let text = serde_json::to_string(record).ok().filter(|text| self.text.as_ref() != Some(text))?;
        let store = (!std::mem::replace(&mut self.is_writing, true)).then(|| self.store.clone())?;
        Some(async move { succeeded(store.name(), store.overwrite(&text).await).await.map(|()| text) })
    }

    pub fn written(&mut self, text: Option<String>) {
        (self.text, self.is_writing) = (text, false);
    }

    /// Another leader may have written the ConfigMap.
    pub fn doubt(&mut self) {
        self.text = None;
    }
}
