//! Lists and watches each kind, and turns what it sees into changes for the engine.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use berth_core::{
    Change,
    model::{Key, Kind},
};
use berth_objects::{
    decode::{self, Decoder},
    kinds::{self, Collection},
};
use tokio::{
    sync::mpsc::{self, Receiver, Sender},
    task::JoinSet,
    time::sleep,
};

use crate::{
    access::{self, is_served},
    api::{Api, Error},
    watch::{Event, FIRST_RETRY, LONGEST_RETRY, Watch},
};

/// Changes that may wait for the engine before the informers stop reading.
const BACKLOG: usize = 1024;
/// How often the server is asked about a kind that it does not have, or that berth may not read.
const REDISCOVERY: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub enum Update {
    /// What is known of this kind cannot be trusted until it is listed, resumed or found to be unserved.
    Failed(Kind),
    /// A list is under way, and what is known of this kind cannot be trusted until it ends.
    Listing(Kind),
    /// A watch that had failed has caught up.
    Resumed(Kind),
    Change(Change),
}

/// An informer for every kind. They stop when this is dropped.
pub struct Informers {
    updates: Receiver<Update>,
    stale: BTreeSet<Kind>,
    _tasks: JoinSet<Option<()>>,
}

impl Informers {
    pub fn start(api: &Api, decoder: Decoder) -> Self {
        let ((sender, updates), decoder) = (mpsc::channel(BACKLOG), Arc::new(decoder));
        let tasks = kinds::watched().map(|(kind, resource)| {
            Informer { api: api.clone(), kind, resource, decoder: decoder.clone(), updates: sender.clone() }
                .run()
        });
        Self { updates, stale: kinds::watched().map(|(kind, _)| kind).collect(), _tasks: tasks.collect() }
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

    /// The kinds whose objects are not all known, or not up to date, after the updates so far.
    pub fn stale(&self) -> &BTreeSet<Kind> {
        &self.stale
    }

    fn track(&mut self, update: Update) -> Update {
        match update {
            Update::Failed(kind) | Update::Listing(kind) => _ = self.stale.insert(kind),
            Update::Resumed(kind) | Update::Change(Change::Listed { kind, .. } | Change::Unserved(kind)) => {
                _ = self.stale.remove(&kind)
            }
            Update::Change(_) => {}
        }
        update
    }
}

/// Follows one kind. Its methods return `None` once the receiver has been dropped.
struct Informer {
    api: Api,
    kind: Kind,
    resource: Collection,
    decoder: Arc<Decoder>,
    updates: Sender<Update>,
}

impl Informer {
    async fn run(self) -> Option<()> {
        let mut backoff = FIRST_RETRY;
        loop {
            let error = match self.wait_until_readable().await? {
                Ok(()) => self.follow(&mut backoff).await?,
                Err(error) => error,
            };
            self.report(&error).await?;
            sleep(error.pause(backoff)).await;
            backoff = (backoff * 2).min(LONGEST_RETRY);
        }
    }

    /// Sends the updates of a watch until the kind has gone or may no longer be read, and returns that error.
    async fn follow(&self, backoff: &mut Duration) -> Option<Error> {
        let kind = self.kind;
        // Every bind depends on pods and nodes, so their watches are renewed often, and a stall shows soon.
        let seconds = if matches!(kind, Kind::Pod | Kind::Node) { 5 } else { 60 };
        let mut watch = Watch::new(self.api.slimming(&self.resource), self.resource, seconds);
        loop {
            let update = match watch.next().await {
                Event::Failed(error) if matches!(error.code(), Some(403 | 404)) => return Some(error),
                Event::Failed(error) => {
                    self.report(&error).await?;
                    continue;
                }
                Event::Listing => Update::Listing(kind),
                Event::Listed(keys) => {
                    // The backoff is not reset fully, because a watch may be refused straight after every list.
                    *backoff = (*backoff).min(FIRST_RETRY * 4);
                    Update::Change(Change::Listed { kind, keys })
                }
                Event::Applied(key, json) => Update::Change(self.decode(key, json.get())),
                Event::Deleted(key) => Update::Change(Change::Deleted { kind, key }),
                Event::Resumed => Update::Resumed(kind),
            };
            self.updates.send(update).await.ok()?;
        }
    }

    async fn report(&self, error: &Error) -> Option<()> {
        let (kind, error) = (self.resource.kind, error.to_string());
        tracing::warn!(kind, error, "watch failed; scheduling pauses until it is back");
        self.updates.send(Update::Failed(self.kind)).await.ok()
    }

    fn decode(&self, key: Key, json: &str) -> Change {
        let (kind, name) = (self.kind, self.resource.kind);
        let object = self.decoder.object(kind, json).map(Some).unwrap_or_else(|error| {
            tracing::warn!(kind = name, object = %key, error = error.to_string(), "cannot read an object");
            decode::stand_in(kind, json, &error)
        });
        object.map_or(Change::Deleted { kind, key }, Change::Applied)
    }

    /// Waits until the kind is served and may be read. Until then the engine is told that it has no objects.
    async fn wait_until_readable(&self) -> Option<Result<(), Error>> {
        let (mut warned, mut absent) = (false, false);
        loop {
            match self.is_readable().await {
                Ok(true) => return Some(Ok(())),
                // A kind that was absent a moment ago is no reason to stop scheduling.
                Err(access::Error::Unanswered(error)) if !absent => return Some(Err(error)),
                Err(error @ access::Error::Denied { .. }) if !warned => {
                    warned = true;
                    tracing::warn!(kind = self.resource.kind, %error, "going on as if there were none of this kind");
                }
                _ => {}
            }
            absent = true;
            self.updates.send(Update::Change(Change::Unserved(self.kind))).await.ok()?;
            sleep(REDISCOVERY).await;
        }
    }

    /// Anyone may install a CRD that berth's role does not cover, and that must not pause all scheduling.
    async fn is_readable(&self) -> Result<bool, access::Error> {
        let is_served = is_served(&self.api, &self.resource).await?;
        if is_served && self.resource.optional {
            access::try_to_follow(&self.api, &[self.resource]).await?;
        }
        Ok(is_served)
    }
}
