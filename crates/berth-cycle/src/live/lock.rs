//! The Lease that lets only one process work on a pool.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use berth_kube::{
    Api,
    election::{Elector, Leadership},
};
use serde::Deserialize;
use tokio::{sync::oneshot, task::JoinHandle, time::timeout};

use super::journal::Journal;
use crate::{client::get, objects::Object, wait::Wait};

/// Twice the time that a dead holder's Lease takes to expire.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(1200);
const LONGEST_LAPSE: Duration = Duration::from_secs(300);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LeaseSpec {
    holder_identity: String,
    renew_time: Option<String>,
}

pub struct Lock {
    leadership: Leadership,
    finish: oneshot::Sender<()>,
    /// Renewal is a task of its own, since a forecast can block its thread for longer than the Lease lasts.
    renewing: JoinHandle<()>,
}

impl Lock {
    pub async fn take(api: &Api, name: &str, journal: &mut dyn Journal) -> Result<Self> {
        let namespace = api.namespace();
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}");
        let elector = Elector::join(&api.retrying_for(Duration::ZERO), name).await;
        let mut elector =
            elector.map_err(|error| anyhow!("cannot take the Lease {namespace}/{name}: {}", error.cause))?;
        let (started, mut first_seen) = (Instant::now(), None);
        while elector.leadership().lead(Instant::now()).is_none() {
            let lease: Object<LeaseSpec> = get(api, &path).await?.unwrap_or_default();
            let LeaseSpec { holder_identity: holder, renew_time } = lease.spec;
            let is_alive = !holder.is_empty() && *first_seen.get_or_insert(renew_time.clone()) != renew_time;
            ensure!(
                !is_alive && started.elapsed() < LONGEST_WAIT,
                "another cycle is running on this pool, as {holder}"
            );
            journal.waiting_for(&[Wait::Lease]);
            _ = timeout(POLL_INTERVAL, elector.campaign()).await;
        }
        let (leadership, (finish, finished)) = (elector.leadership(), oneshot::channel());
        let renewing = tokio::spawn(async move {
            tokio::select! {
                _ = elector.campaign() => {}
                _ = finished => {}
            }
            elector.release(None).await;
        });
        Ok(Self { leadership, finish, renewing })
    }

    /// Returns once the Lease is held. If it has lapsed, as in an API server outage, waits for its renewal.
    pub async fn confirm(&mut self) -> Result<()> {
        while self.leadership.lead(Instant::now()).is_none() {
            ensure!(!self.leadership.has_ended(), "another run has taken this cycle over");
            ensure!(
                timeout(LONGEST_LAPSE, self.leadership.changed()).await.is_ok(),
                "cannot renew the Lease"
            );
        }
        Ok(())
    }

    pub async fn release(self) {
        drop(self.finish);
        _ = self.renewing.await;
    }
}
