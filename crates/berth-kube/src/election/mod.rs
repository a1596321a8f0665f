//! Leader election on a Lease. Every write names the version that it replaces, so only one can win.
//!
//! The [`Elector`] makes the calls, `candidate` decides when the Lease may be taken, and a [`Mandate`]
//! tells the rest of the process whether it may write.

mod candidate;
mod mandate;

use std::{
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant},
};

use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use kube::{Api, ResourceExt, api::PostParams};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

pub use self::mandate::{Lead, Mandate};
use self::{
    candidate::{Candidate, LEASE_DURATION, Move, holder},
    mandate::Standing,
};
use crate::{describe, host_name};

/// How long a leader may write after it has sent a renewal. The rest of the lease duration is for its
/// last writes to land.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// How often a standby looks, and how soon a failed call is repeated.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const ROUND_TIMEOUT: Duration = Duration::from_secs(4);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
/// Holds [`Lead::handover`] on a Lease that has been released.
const HANDOVER: &str = "berth.dev/pods-seen";
/// On a Lease whose holder will soon release it.
const LEAVING: &str = "berth.dev/leaving";

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot elect a leader on Lease {lease}: {cause}; berth must be allowed to get, create and update it, \
     or run alone with --leader-elect=false"
)]
pub struct Error {
    lease: String,
    pub cause: String,
}

pub struct Elector {
    api: Api<Lease>,
    name: String,
    candidate: Candidate,
    /// As our last write left it, which saves reading it before a renewal.
    held: Option<Lease>,
    is_leaving: bool,
    standing: watch::Sender<Standing>,
}

impl Elector {
    /// Stands for the Lease in the client's namespace. The first round is over when this returns.
    pub async fn stand(api: &crate::Api, name: &str) -> Result<Self, Error> {
        let client = api.client.clone();
        let lease = format!("{}/{name}", client.default_namespace());
        let identity = format!("{}_{:016x}", host_name(), RandomState::new().hash_one(std::process::id()));
        tracing::info!(lease, identity, "standing for election");
        let mut elector = Self {
            api: Api::default_namespaced(client),
            name: name.into(),
            candidate: Candidate::new(identity),
            held: None,
            is_leaving: false,
            standing: watch::Sender::default(),
        };
        elector.round().await.map_err(|cause| Error { lease, cause })?;
        Ok(elector)
    }

    pub fn mandate(&self) -> Mandate {
        Mandate::new(self.standing.subscribe())
    }

    /// Renews the Lease, or waits for it. Never returns, and can be cancelled at any await.
    pub async fn campaign(&mut self) -> std::convert::Infallible {
        let mut failing = false;
        loop {
            sleep(if self.held.is_some() { RENEW_INTERVAL } else { RETRY_INTERVAL }).await;
            let result = self.round().await;
            if let Some(error) = result.as_ref().err().filter(|_| !failing) {
                tracing::warn!(error, "cannot reach the Lease");
            }
            failing = result.is_err();
        }
    }

    /// Tells standbys to get ready, while it goes on leading.
    pub async fn announce_leaving(&mut self) {
        self.is_leaving = true;
        // The next renewal says it too.
        _ = self.round().await;
    }

    /// Lets a standby take over without waiting for the Lease to expire.
    pub async fn release(&mut self, handover: Option<u64>) {
        if self.standing.borrow().lead.is_none() {
            return;
        }
        let release = async {
            // A renewal that was cancelled may land between the read and the write.
            while let Err(error) = self.try_release(handover).await {
                tracing::debug!(error = describe(&error), "cannot release the Lease");
                sleep(RETRY_INTERVAL).await;
            }
        };
        if timeout(RELEASE_TIMEOUT, release).await.is_err() {
            tracing::warn!("the Lease is left to expire");
        }
    }

    async fn try_release(&self, handover: Option<u64>) -> kube::Result<()> {
        let lease = self.api.get_opt(&self.name).await?;
        if let Some(mut lease) = lease.filter(|lease| holder(lease) == Some(&self.candidate.identity)) {
            lease.spec.get_or_insert_default().holder_identity = None;
            lease.annotations_mut().extend(handover.map(|version| (HANDOVER.into(), version.to_string())));
            self.write(&lease).await?;
            tracing::info!("released the Lease");
        }
        Ok(())
    }

    /// One look at the Lease, and one write if it is ours or may be taken.
    async fn round(&mut self) -> Result<(), String> {
        match timeout(ROUND_TIMEOUT, self.try_round()).await {
            Ok(Ok(())) => Ok(()),
            // Somebody else wrote first. The next round shows who.
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => Ok(()),
            Ok(Err(kube::Error::Api(status))) => Err(status.message),
            Ok(Err(error)) => Err(describe(&error)),
            Err(_) => Err(format!("no answer in {ROUND_TIMEOUT:?}")),
        }
    }

    async fn try_round(&mut self) -> kube::Result<()> {
        let lease = match self.held.take() {
            Some(lease) => Some(lease),
            None => self.api.get_opt(&self.name).await?,
        };
        // Taken before the write, so that our lead ends before any rival can think the Lease expired.
        let sent = Instant::now();
        let next = self.candidate.consider(lease.as_ref(), sent);
        if next != Move::Renew {
            self.step_down();
        }
        if next == Move::Wait {
            let is_heir = lease.as_ref().is_some_and(is_on_the_way_out);
            self.standing
                .send_if_modified(|standing| std::mem::replace(&mut standing.is_heir, is_heir) != is_heir);
            return Ok(());
        }
        let mut lease = lease.unwrap_or_default();
        let handover = lease.annotations_mut().remove(HANDOVER).and_then(|version| version.parse().ok());
        self.sign(&mut lease, next);
        self.held = Some(self.write(&lease).await?);
        self.standing.send_modify(|standing| {
            let lead = standing.lead.get_or_insert_with(|| {
                tracing::info!("leading");
                Lead { since: Instant::now(), until: None, handover }
            });
            lead.until = Some(sent + RENEW_DEADLINE);
            standing.is_heir = false;
        });
        Ok(())
    }

    /// Ends the term, if this process was leading.
    fn step_down(&self) {
        self.standing.send_if_modified(|standing| {
            let was_leading = standing.lead.take().is_some();
            standing.term += u64::from(was_leading);
            was_leading
        });
    }

    fn sign(&self, lease: &mut Lease, next: Move) {
        lease.metadata.name = Some(self.name.clone());
        lease.annotations_mut().remove(LEAVING);
        lease.annotations_mut().extend(self.is_leaving.then(|| (LEAVING.into(), "true".into())));
        let (spec, now) = (lease.spec.get_or_insert_default(), MicroTime(Timestamp::now()));
        if next == Move::Take {
            spec.holder_identity = Some(self.candidate.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.lease_duration_seconds = LEASE_DURATION.as_secs().try_into().ok();
        spec.renew_time = Some(now);
    }

    async fn write(&self, lease: &Lease) -> kube::Result<Lease> {
        match lease.metadata.resource_version {
            Some(_) => self.api.replace(&self.name, &PostParams::default(), lease).await,
            None => self.api.create(&PostParams::default(), lease).await,
        }
    }
}

/// Whether the holder is stopping, or is a pod of another ReplicaSet, which a rollout stops once we are ready.
fn is_on_the_way_out(lease: &Lease) -> bool {
    let replica_set = |pod: &str| pod.rsplit_once('-').map(|(prefix, _)| prefix.to_owned());
    let holder =
        holder(lease).and_then(|identity| identity.rsplit_once('_')).and_then(|(pod, _)| replica_set(pod));
    lease.annotations().contains_key(LEAVING)
        || holder.zip(replica_set(&host_name())).is_some_and(|(a, b)| a != b)
}
