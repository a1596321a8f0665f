//! `berth run --shadow`: watches in, log lines and metrics out. It has no writer, and no Lease.

mod journal;
mod metrics;

use std::time::Instant;

use anyhow::Result;
use berth_core::{Config, shadow::Shadow};
use berth_kube::{
    access,
    informer::{Informers, Update},
};
use berth_objects::decode::Decoder;
use tokio::time::timeout;

use self::metrics::Metrics;
use super::{
    Args,
    clock::Clock,
    driver::{LONGEST_SLEEP, SLICE},
};
use crate::server::{endpoints, endpoints::Readiness, http};

pub async fn serve(args: &Args, config: Config) -> Result<()> {
    let stop = http::stop_signal()?;
    tokio::select! {
        failure = follow(args, config) => failure,
        () = stop => Ok(()),
    }
}

/// Returns only if it cannot start.
async fn follow(args: &Args, config: Config) -> Result<()> {
    let api = berth_kube::Api::new(args.cluster.connect().await?);
    access::try_to_follow(&api, &access::required_kinds(&api).await).await?;
    let listener = http::listen(args.listen).await?;
    tracing::info!(listen = %listener.local_addr()?, "starting as a shadow, which writes nothing");
    let (metrics, readiness, clock) = (Metrics::new()?, Readiness::default(), Clock::start());
    tokio::spawn(endpoints::serve(listener, metrics.registry.clone(), readiness.clone()));

    // A shadow takes every scheduler's pods, so the decoder must apply the first profile's rules to them too.
    let mut informers = Informers::start(&api, Decoder::new(&Config { adopt_all: true, ..config.clone() }));
    let mut shadow = Shadow::new(config);
    loop {
        let (in_sync, started) = (informers.stale().is_empty(), Instant::now());
        let mut busy = in_sync;
        while busy && started.elapsed() < SLICE {
            busy = shadow.step(clock.now());
        }
        while let Some(finding) = shadow.poll_finding() {
            journal::log(&finding);
            metrics.count(&finding);
        }
        readiness.set(in_sync);
        if busy {
            tokio::task::yield_now().await;
            continue;
        }
        let deadline = if in_sync { shadow.engine().next_deadline() } else { None };
        let sleep = deadline.map_or(LONGEST_SLEEP, |due| due.since(clock.now()).min(LONGEST_SLEEP));
        if let Ok(Update::Change(change)) = timeout(sleep, informers.next()).await {
            shadow.handle_change(change, clock.now());
        }
    }
}
