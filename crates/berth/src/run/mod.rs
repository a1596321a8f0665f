//! `berth run`: the scheduler on a live cluster.

mod driver;
mod endpoints;
mod gpu_metrics;
mod journal;
mod metrics;

use std::{collections::BTreeSet, net::SocketAddr, process::ExitCode};

use anyhow::{Result, ensure};
use berth_core::{Config, Engine};
use berth_kube::{
    Client,
    access::{self, Permission},
    decode::RESOURCES,
    discovery::is_served,
    informer,
    writer::{self, Writer},
};
use tokio::sync::mpsc;

use self::{driver::Driver, endpoints::Readiness, metrics::Metrics};
use crate::{config, kubeconfig, logging, serving};

/// Changes that may wait for the engine before the informers stop reading.
const BACKLOG: usize = 1024;

/// Schedule and preempt pods on a cluster
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth run --context staging --listen 127.0.0.1:10261")]
pub struct Args {
    #[command(flatten)]
    cluster: kubeconfig::Flags,
    /// Where to serve /metrics, /livez and /readyz, as plain HTTP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:10261")]
    listen: SocketAddr,
    /// Only `false` is supported: run one instance for each scheduler name
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    leader_elect: Option<bool>,
    #[command(flatten)]
    config: config::Flags,
    #[command(flatten)]
    logging: logging::Flags,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        args.leader_elect != Some(true),
        "berth has no leader election: run one instance, with --leader-elect=false"
    );
    let config = args.config.load()?;
    args.logging.install();
    // The API server sets the pace. More threads would only add the cost of waking them.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(serve(&args, config))?;
    Ok(ExitCode::SUCCESS)
}

async fn serve(args: &Args, config: Config) -> Result<()> {
    let mut stop = std::pin::pin!(serving::stop_signal()?);
    let mut driver = tokio::select! {
        driver = start(args, config) => driver?,
        () = &mut stop => return Ok(()),
    };
    tokio::select! {
        () = driver.schedule() => anyhow::bail!("the watches have ended"),
        () = stop => tracing::info!("stopping"),
    }
    driver.settle().await;
    Ok(())
}

async fn start(args: &Args, config: Config) -> Result<Driver> {
    let client = args.cluster.connect().await?;
    access::require(&client, &permissions(&client, &config).await).await?;

    let listener = serving::listen(args.listen).await?;
    let (metrics, readiness) = (Metrics::new(&config)?, Readiness::default());
    let profiles: Vec<_> = config.profiles.iter().map(|profile| profile.scheduler_name.as_str()).collect();
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(version, profiles = profiles.join(","), listen = %listener.local_addr()?, "starting");
    tokio::spawn(endpoints::serve(listener, metrics.registry.clone(), readiness.clone()));

    let (sender, updates) = mpsc::channel(BACKLOG);
    let decoder = std::sync::Arc::new(berth_kube::decode::Decoder::new(&config));
    for &resource in RESOURCES {
        tokio::spawn(informer::follow(client.clone(), resource, decoder.clone(), sender.clone()));
    }
    let kinds = RESOURCES.iter().map(|resource| resource.kind).collect();
    Ok(Driver::new(Engine::new(config), updates, kinds, Writer::new(client), metrics, readiness))
}

async fn permissions(client: &Client, config: &Config) -> BTreeSet<Permission> {
    let mut permissions = BTreeSet::new();
    for resource in RESOURCES {
        if !resource.optional && is_served(client, resource).await != Ok(false) {
            permissions.extend(Permission::to_follow(resource));
        }
    }
    permissions.extend(writer::PERMISSIONS);
    let preempting =
        config.profiles.iter().map(|profile| &profile.preemption).filter(|settings| settings.enabled);
    permissions.extend(preempting.flat_map(writer::preemption_permissions));
    permissions
}
