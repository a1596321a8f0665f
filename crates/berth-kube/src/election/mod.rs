//! Leader election on a Lease. Every write names the version that it replaces, so only one can win.
//!
//! The [`Elector`] makes the calls, `candidate` decides when the Lease may be taken, and a [`Leadership`]
//! tells the rest of the process whether it may write.

mod candidate;
mod leadership;
mod lease;

use std::{
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

pub use self::leadership::{Lead, Leadership, OtherLeader};
use self::{
    candidate::{Action, Candidate, LEASE_DURATION},
    leadership::LeaderState,
    lease::Lease,
};
use crate::{
    api::{self, Api, within},
    host_name,
};

/// How long a leader may write after it has sent a renewal. The rest of the lease duration is for its
/// last writes to land.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// How often a standby reads the Lease, and how soon a failed call is repeated.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const ROUND_TIMEOUT: Duration = Duration::from_secs(4);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
/// The annotation that holds [`Lead::handover`] on a Lease that has been released.
const HANDOVER: &str = "berth.dev/pods-seen";
/// The annotation that tells the others how to reach the Lease's holder.
const CONTACT: &str = "berth.dev/contact";
/// How long a leader that has resigned leaves the Lease to the others.
const ABSTENTION: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot elect a leader on Lease {lease} (berth must be allowed to get, create and update it, or run alone \
     with --leader-elect=false)"
)]
pub struct Error {
    lease: String,
    #[source]
    pub cause: api::Error,
}

pub struct Elector {
    api: Api,
    name: String,
    candidate: Candidate,
    /// The Lease as our last write left it, which saves reading it before a renewal.
    last_written: Option<Lease>,
    contact: Option<String>,
    resigned: Option<Instant>,
    state: watch::Sender<LeaderState>,
}

/// Does the work while the elector, if there is one, renews the Lease or waits for it.
pub async fn campaigning<T>(elector: Option<&mut Elector>, work: impl Future<Output = T>) -> T {
    let Some(elector) = elector else { return work.await };
    tokio::select! {
        biased;
        never = elector.campaign() => match never {},
        result = work => result,
    }
}

impl Elector {
    /// Joins the election on a Lease in the client's namespace. The first round is over when this returns.
    pub async fn join(api: &Api, name: &str) -> Result<Self, Error> {
        Self::join_with_contact(api, name, None).await
    }

    /// While this process leads, the others find `contact` on the Lease.
    pub async fn join_with_contact(api: &Api, name: &str, contact: Option<String>) -> Result<Self, Error> {
        let lease = format!("{}/{name}", api.namespace());
        let identity = format!("{}_{:016x}", host_name(), RandomState::new().hash_one(std::process::id()));
        tracing::info!(lease, identity, "standing for election");
        let mut elector = Self {
            api: api.clone(),
            name: name.into(),
            candidate: Candidate::new(identity),
            last_written: None,
            contact,
            resigned: None,
            state: watch::Sender::default(),
        };
        elector.round().await.map_err(|cause| Error { lease, cause })?;
        Ok(elector)
    }

    pub fn leadership(&self) -> Leadership {
        Leadership::new(self.state.subscribe())
    }

    /// Renews the Lease, or waits for it. Never returns, and can be cancelled at any await.
    pub async fn campaign(&mut self) -> std::convert::Infallible {
        let mut failing = false;
        loop {
            sleep(if self.last_written.is_some() { RENEW_INTERVAL } else { RETRY_INTERVAL }).await;
            let result = self.round().await;
            if !failing && let Err(error) = &result {
                tracing::warn!(error = error.message(), "cannot reach the Lease");
            }
            failing = result.is_err();
        }
    }

    /// Stops leading, and lets a standby take over without waiting for the Lease to expire. If this process
    /// campaigns again, the others get the first chance.
    pub async fn release(&mut self, handover: Option<u64>) {
        if self.state.borrow().lead.is_none() {
            return;
        }
        self.step_down();
        (self.last_written, self.resigned) = (None, Some(Instant::now()));
        let release = async {
            // A renewal that was cancelled may land between the read and the write.
            while let Err(error) = self.try_release(handover).await {
                tracing::debug!(%error, "cannot release the Lease");
                sleep(RETRY_INTERVAL).await;
            }
        };
        if timeout(RELEASE_TIMEOUT, release).await.is_err() {
            tracing::warn!("the Lease is left to expire");
        }
    }

    async fn try_release(&self, handover: Option<u64>) -> Result<(), api::Error> {
        let lease = self.read().await?;
        if let Some(mut lease) = lease.filter(|lease| lease.holder() == Some(&self.candidate.identity)) {
            lease.spec.holder_identity = None;
            lease.metadata.annotations.extend(handover.map(|version| (HANDOVER.into(), version.to_string())));
            self.write(&lease).await?;
            tracing::info!("released the Lease");
        }
        Ok(())
    }

    /// Reads the Lease, and writes it if it is ours or may be taken.
    async fn round(&mut self) -> Result<(), api::Error> {
        match within(ROUND_TIMEOUT, self.try_round()).await? {
            // Somebody else wrote first. The next round shows who.
            Err(error) if error.is_conflict() => Ok(()),
            result => result,
        }
    }

    async fn try_round(&mut self) -> Result<(), api::Error> {
        let lease = match self.last_written.take() {
            Some(lease) => Some(lease),
            None => self.read().await?,
        };
        // The time is taken before the write, so that our lead ends before any standby can think the Lease expired.
        let sent = Instant::now();
        let action = self.candidate.consider(lease.as_ref(), sent);
        if action != Action::Renew {
            self.step_down();
        }
        let abstains = action == Action::Take && self.resigned.is_some_and(|at| sent < at + ABSTENTION);
        if action == Action::Wait || abstains {
            let other = lease.as_ref().and_then(other_leader);
            self.state.send_if_modified(|state| {
                std::mem::replace(&mut state.other_leader, other) != state.other_leader
            });
            return Ok(());
        }
        let mut lease = lease.unwrap_or_default();
        let handover = lease.metadata.annotations.remove(HANDOVER).and_then(|version| version.parse().ok());
        self.sign(&mut lease, action);
        self.last_written = Some(self.write(&lease).await?);
        self.state.send_modify(|state| {
            let lead = state.lead.get_or_insert_with(|| {
                tracing::info!("leading");
                Lead { since: Instant::now(), until: None, handover }
            });
            lead.until = Some(sent + RENEW_DEADLINE);
            state.other_leader = None;
        });
        Ok(())
    }

    /// Ends the term, if this process was leading.
    fn step_down(&self) {
        self.state.send_if_modified(|state| {
            let was_leading = state.lead.take().is_some();
            state.term += u64::from(was_leading);
            was_leading
        });
    }

    fn sign(&self, Lease { metadata, spec }: &mut Lease, action: Action) {
        metadata.name = self.name.clone();
        match &self.contact {
            Some(contact) => metadata.annotations.insert(CONTACT.into(), contact.clone()),
            None => metadata.annotations.remove(CONTACT),
        };
        spec.lease_duration_seconds = LEASE_DURATION.as_secs().try_into().ok();
        spec.renew_time = Some(format!("{:.6}", Timestamp::now()));
        if action == Action::Take {
            spec.holder_identity = Some(self.candidate.identity.clone());
            spec.acquire_time = spec.renew_time.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
    }

    async fn read(&self) -> Result<Option<Lease>, api::Error> {
        self.api.get(&format!("{}/{}", self.leases(), self.name)).await
    }

    async fn write(&self, lease: &Lease) -> Result<Lease, api::Error> {
        let (leases, object) = (self.leases(), json!(lease));
        api::parse(&match lease.metadata.resource_version {
            Some(_) => self.api.replace(&format!("{leases}/{}", self.name), &object).await?,
            None => self.api.create(&leases, &object).await?,
        })
    }

    fn leases(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.api.namespace())
    }
}

/// An identity is a host name, an underscore and a random number, as [`Elector::join`] makes it.
fn other_leader(lease: &Lease) -> Option<OtherLeader> {
    let identity = lease.holder()?;
    let host = identity.rsplit_once('_').map_or(identity, |(host, _)| host);
    Some(OtherLeader { host: host.into(), contact: lease.metadata.annotations.get(CONTACT).cloned() })
}
