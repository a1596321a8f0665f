//! The Lease that lets only one process work on a pool.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use berth_kube::election::{Elector, Leadership};
use berth_objects::raw;
use tokio::{sync::oneshot, task::JoinHandle, time::timeout};

use super::{Event, Journal, api::Api};

/// Twice the time that a dead holder's Lease takes to expire.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const LOOK_INTERVAL: Duration = Duration::from_millis(1200);
const LONGEST_LAPSE: Duration = Duration::from_secs(300);

pub struct Lock {
    leadership: Leadership,
    finish: oneshot::Sender<()>,
    /// A task of its own, since a forecast can keep a thread for longer than the Lease lasts.
    renewing: JoinHandle<()>,
}

impl Lock {
    pub async fn take(api: &Api, name: &str, journal: &mut dyn Journal) -> Result<Self> {
        let namespace = api.0.default_namespace();
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}");
        let elector = Elector::join(&berth_kube::Api::new(api.0.clone()), name).await;
        let mut elector =
            elector.map_err(|error| anyhow!("cannot take the Lease {namespace}/{name}: {}", error.cause))?;
        let (started, mut first_seen) = (Instant::now(), None);
        while elector.leadership().lead(Instant::now()).is_none() {
            let lease = api.get(&path).await?.unwrap_or_default();
            let (holder, renewed) =
                (raw::text(&lease["spec"]["holderIdentity"]), &lease["spec"]["renewTime"]);
            let is_alive = !holder.is_empty() && first_seen.get_or_insert_with(|| renewed.clone()) != renewed;
            ensure!(
                !is_alive && started.elapsed() < LONGEST_WAIT,
                "another cycle is running on this pool, as {holder}"
            );
            journal.note(Event::Waiting(&["the Lease of another run to expire".into()]));
            _ = timeout(LOOK_INTERVAL, elector.campaign()).await;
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

    /// Waits out a lapse, such as an outage of the API server causes.
    pub async fn confirm(&mut self) -> Result<()> {
        while self.leadership.lead(Instant::now()).is_none() {
            ensure!(!self.leadership.has_ended(), "another run has taken this cycle over");
            timeout(LONGEST_LAPSE, self.leadership.changed())
                .await
                .map_err(|_| anyhow!("cannot renew the Lease"))?;
        }
        Ok(())
    }

    pub async fn release(self) {
        drop(self.finish);
        _ = self.renewing.await;
    }
}
