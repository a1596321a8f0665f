//! Lists and watches each kind, and turns what it sees into changes for the engine.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use berth_core::{
    Change,
    model::{Key, Kind, Name},
};
use futures::StreamExt;
use kube::{
    Api, Client,
    api::ObjectMeta,
    core::DynamicResourceScope,
    runtime::watcher::{self, Event},
};
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;
use tokio::{
    sync::mpsc::{self, Receiver, Sender},
    task::JoinSet,
};

use crate::{
    access,
    decode::{self, Decoder, RESOURCES, Resource},
    describe,
    discovery::is_served,
    transport::impatient,
};

/// Changes that may wait for the engine before the informers stop reading.
const BACKLOG: usize = 1024;
/// A healthy watch ends on time. One that stays silent this much longer has stalled.
const OVERDUE: Duration = Duration::from_secs(4);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// How often the server is asked about a kind that it does not have, or that berth may not read.
const REDISCOVERY: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub enum Update {
    /// What is known of this kind cannot be trusted until it is listed, or found to be unserved.
    Failed(Kind),
    /// Nor can it while a list is under way.
    Listing(Kind),
    Change(Change),
}

/// An informer for every kind. They stop when this is dropped.
pub struct Informers {
    updates: Receiver<Update>,
    stale: BTreeSet<Kind>,
    _tasks: JoinSet<()>,
}

impl Informers {
    pub fn start(client: &Client, decoder: Decoder) -> Self {
        let ((sender, updates), decoder) = (mpsc::channel(BACKLOG), Arc::new(decoder));
        let tasks = RESOURCES
            .iter()
            .map(|&resource| follow(client.clone(), resource, decoder.clone(), sender.clone()));
        Self {
            updates,
            stale: RESOURCES.iter().map(|resource| resource.kind).collect(),
            _tasks: tasks.collect(),
        }
    }

    pub async fn next(&mut self) -> Update {
        match self.updates.recv().await {
            Some(update) => self.track(update),
            None => std::future::pending().await,
        }
    }

    pub fn try_next(&mut self) -> Option<Update> {
        self.updates.try_recv().ok().map(|update| self.track(update))
    }

    /// The kinds of which the updates so far give no whole picture.
    pub fn stale(&self) -> &BTreeSet<Kind> {
        &self.stale
    }

    fn track(&mut self, update: Update) -> Update {
        match update {
            Update::Failed(kind) | Update::Listing(kind) => _ = self.stale.insert(kind),
            Update::Change(Change::Listed { kind, .. } | Change::Unserved(kind)) => {
                _ = self.stale.remove(&kind)
            }
            Update::Change(_) => {}
        }
        update
    }
}

/// How often a watch is renewed. Every bind depends on pods and nodes, so a stall there must show soon.
fn watch_seconds(kind: Kind) -> u32 {
    if matches!(kind, Kind::Pod | Kind::Node) { 5 } else { 60 }
}

/// Runs until nobody listens. After any failure it lists afresh, because a finished list is the only
/// proof that nothing has been missed.
async fn follow(client: Client, resource: Resource, decoder: Arc<Decoder>, updates: Sender<Update>) {
    let mut retry = FIRST_RETRY;
    while let Some(error) = list_and_watch(&client, resource, &decoder, &updates, &mut retry).await {
        tracing::warn!(kind = resource.name, error, "watch failed; scheduling pauses until it is back");
        if updates.send(Update::Failed(resource.kind)).await.is_err() {
            return;
        }
        tokio::time::sleep(retry).await;
        retry = (retry * 2).min(LONGEST_RETRY);
    }
}

/// Returns what went wrong, or `None` if nobody listens any more.
async fn list_and_watch(
    client: &Client,
    resource: Resource,
    decoder: &Decoder,
    updates: &Sender<Update>,
    retry: &mut Duration,
) -> Option<String> {
    if let Err(error) = wait_until_readable(client, resource, updates).await? {
        return Some(error);
    }
    let kind = resource.kind;
    let seconds = watch_seconds(kind);
    let client = impatient(client.clone(), Duration::from_secs(seconds.into()) + OVERDUE);
    let config = watcher::Config::default().timeout(seconds);
    let mut events = watcher::watcher(Api::<Raw>::all_with(client, &resource), config).boxed();
    // The keys seen so far, while a list is under way.
    let mut listing: Option<HashSet<Key>> = None;
    loop {
        let update = match events.next().await {
            None => return Some("the watch has ended".into()),
            Some(Err(error)) => return Some(describe(&error)),
            Some(Ok(Event::Init)) => {
                listing = Some(HashSet::new());
                Update::Listing(kind)
            }
            Some(Ok(Event::InitApply(raw) | Event::Apply(raw))) => {
                listing.iter_mut().for_each(|keys| _ = keys.insert(raw.key.clone()));
                Update::Change(raw.applied(resource, decoder))
            }
            Some(Ok(Event::InitDone)) => {
                // Not back to the shortest pause: a watch may fail straight after every list.
                *retry = (*retry).min(FIRST_RETRY * 4);
                Update::Change(Change::Listed { kind, keys: listing.take().unwrap_or_default() })
            }
            Some(Ok(Event::Delete(raw))) => Update::Change(Change::Deleted { kind, key: raw.key }),
        };
        updates.send(update).await.ok()?;
    }
}

/// Meanwhile the engine is told that there are none of the kind. `None` if nobody listens any more.
async fn wait_until_readable(
    client: &Client,
    resource: Resource,
    updates: &Sender<Update>,
) -> Option<Result<(), String>> {
    let (mut warned, mut absent) = (false, false);
    loop {
        match availability(client, &resource).await {
            Ok(Availability::Readable) => return Some(Ok(())),
            Ok(Availability::Denied(error)) if !warned => {
                warned = true;
                tracing::warn!(kind = resource.name, %error, "going on as if there were none of this kind");
            }
            Ok(_) => {}
            // A kind that was absent a moment ago is no reason to stop scheduling.
            Err(_) if absent => {}
            Err(error) => return Some(Err(error)),
        }
        absent = true;
        updates.send(Update::Change(Change::Unserved(resource.kind))).await.ok()?;
        tokio::time::sleep(REDISCOVERY).await;
    }
}

enum Availability {
    Readable,
    Unserved,
    Denied(access::Error),
}

/// Anyone may install a CRD that berth's role does not cover, and that must not pause all scheduling.
async fn availability(client: &Client, resource: &Resource) -> Result<Availability, String> {
    if !is_served(client, resource).await? {
        return Ok(Availability::Unserved);
    }
    if !resource.optional {
        return Ok(Availability::Readable);
    }
    match access::try_to_follow(client, &[*resource]).await {
        Ok(()) => Ok(Availability::Readable),
        Err(denied @ access::Error::Denied(_)) => Ok(Availability::Denied(denied)),
        Err(error) => Err(error.to_string()),
    }
}

/// An object that is still JSON, so that one that cannot be decoded does not fail its whole list.
#[derive(Clone, Debug)]
struct Raw {
    key: Key,
    /// Holds only the version, from which the watcher resumes.
    meta: ObjectMeta,
    json: Box<RawValue>,
}

impl Raw {
    fn applied(self, resource: Resource, decoder: &Decoder) -> Change {
        let (kind, json) = (resource.kind, self.json.get());
        let object = decoder.object(kind, json).map(Some).unwrap_or_else(|error| {
            tracing::warn!(kind = resource.name, object = %self.key, error = error.to_string(), "cannot read an object");
            decode::stand_in(kind, json, &error)
        });
        object.map_or(Change::Deleted { kind, key: self.key }, Change::Applied)
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Identity,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Identity {
            namespace: Name,
            name: Name,
            resource_version: Option<String>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Head { metadata } = serde_json::from_str(json.get()).map_err(de::Error::custom)?;
        let meta = ObjectMeta { resource_version: metadata.resource_version, ..Default::default() };
        Ok(Self { key: Key::new(metadata.namespace, metadata.name), meta, json })
    }
}

impl kube::Resource for Raw {
    type DynamicType = Resource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &Resource) -> Cow<'_, str> {
        resource.name.into()
    }

    fn group(resource: &Resource) -> Cow<'_, str> {
        resource.group.into()
    }

    fn version(resource: &Resource) -> Cow<'_, str> {
        resource.version.into()
    }

    fn plural(resource: &Resource) -> Cow<'_, str> {
        resource.plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
