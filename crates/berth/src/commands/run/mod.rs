//! `berth run`: the scheduler on a live cluster.

mod batching;
mod clock;
mod driver;
mod health_metrics;
mod in_flight;
mod journal;
mod metrics;
mod scheduling_gate;
mod shadow;
mod startup_hold;
mod usage_metrics;
mod window;

use std::{collections::BTreeSet, net::SocketAddr, pin::pin, time::Duration};

use anyhow::{Result, ensure};
use berth_core::{Config, Engine, engine::LATEST_LANDING};
use berth_kube::{
    Api,
    access::{self, Permission},
    connect::Connection,
    election::{Elector, Leadership, campaigning},
    informer::Informers,
    store::Store,
    writer::{self, Writer},
};
use berth_objects::decode::Decoder;

use self::{
    batching::Batching, driver::Driver, metrics::Metrics, scheduling_gate::SchedulingGate, window::Window,
};
use crate::{
    config,
    config::running,
    exit::Exit,
    input::kubeconfig,
    output::logging,
    server::{
        endpoints::{self, Readiness},
        http,
    },
};

/// Schedule and preempt pods on a cluster
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth run --context staging --listen 127.0.0.1:10261")]
pub struct Args {
    #[command(flatten)]
    cluster: kubeconfig::Flags,
    /// Where to serve /metrics, /livez and /readyz, as plain HTTP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:10261")]
    listen: SocketAddr,
    /// Take turns with other replicas, on a Lease that is named after the first profile
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_value = "true", default_missing_value = "true", action = clap::ArgAction::Set)]
    leader_elect: bool,
    /// How long a new leader waits for the binds of a predecessor that did not hand over
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = humantime::parse_duration)]
    startup_hold: Duration,
    /// Write nothing: follow every scheduler's pods, and log and count what berth would have done
    #[arg(long)]
    shadow: bool,
    #[command(flatten)]
    config: config::Flags,
    #[command(flatten)]
    logging: logging::Flags,
}

pub fn run(args: Args) -> Result<Exit> {
    ensure!(
        args.startup_hold <= LATEST_LANDING,
        "--startup-hold: no bind lands later than {LATEST_LANDING:?}"
    );
    let config = args.config.load()?;
    args.logging.install();
    // The API server sets the pace. More threads would only add the cost of waking them.
    let batching = Batching::default();
    let parked = batching.clone();
    let nap = move || {
        if let Some(nap) = parked.nap() {
            std::thread::sleep(nap);
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().on_thread_park(nap).build()?;
    match args.shadow {
        true => runtime.block_on(shadow::serve(&args, config))?,
        false => runtime.block_on(serve(&args, config, batching))?,
    }
    Ok(Exit::Success)
}

async fn serve(args: &Args, config: Config, batching: Batching) -> Result<()> {
    let mut stop = pin!(http::stop_signal()?);
    let (mut metrics, readiness) = (Metrics::new(&config)?, Readiness::default());
    let (connection, mut elector) = tokio::select! {
        started = start(args, &config, &metrics, &readiness) => started?,
        () = &mut stop => return Ok(()),
    };
    let mut leadership = elector.as_ref().map_or_else(Leadership::uncontested, Elector::leadership);
    // Each term starts from fresh lists, since an engine's plans are void once another has led.
    loop {
        let writer = Writer { api: connection.while_leading(leadership.clone())? };
        tokio::spawn(publish(writer.api.clone(), leadership.clone(), config.clone()));
        let mut driver = Driver::new(
            Engine::new(config.clone()),
            Informers::start(&Api::new(connection.client.clone()), Decoder::new(&config)),
            SchedulingGate::new(leadership.clone(), args.startup_hold),
            Window::new(writer, batching.clone(), metrics.events_dropped.clone()),
            &mut metrics,
            &readiness,
        );
        let term = async {
            tokio::select! {
                () = driver.schedule() => return End::Deposed,
                () = &mut stop => tracing::info!("stopping"),
            }
            End::Stopped { handover: driver.settle().await }
        };
        match campaigning(elector.as_mut(), term).await {
            End::Deposed => tracing::warn!("lost the Lease"),
            End::Stopped { handover } => {
                if let Some(elector) = &mut elector {
                    elector.release(handover).await;
                }
                driver.flush_events().await;
                return Ok(());
            }
        }
        leadership = leadership.next();
    }
}

/// Publishes the configuration once this term's lead has begun.
async fn publish(api: Api, mut leadership: Leadership, config: Config) {
    while !leadership.leads() {
        if leadership.has_ended() {
            return;
        }
        leadership.changed().await;
    }
    let store =
        Store::new(api.retrying_for(Duration::from_mins(10)), &running::config_map(&config), running::KEY);
    if let Err(error) = store.overwrite(&running::to_text(&config)).await {
        tracing::warn!(%error, "cannot publish the configuration, so explain and status need --config");
    }
}

enum End {
    Deposed,
    Stopped { handover: Option<u64> },
}

async fn start(
    args: &Args,
    config: &Config,
    metrics: &Metrics,
    readiness: &Readiness,
) -> Result<(Connection, Option<Elector>)> {
    let connection = args.cluster.connection().await?;
    let api = &Api::new(connection.client.clone());
    access::require(api, &permissions(api, config).await, access::SCHEDULER_RBAC).await?;

    let listener = http::listen(args.listen).await?;
    let profiles: Vec<_> = config.profiles.iter().map(|profile| profile.scheduler_name.as_str()).collect();
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(version, profiles = profiles.join(","), listen = %listener.local_addr()?, "starting");
    tokio::spawn(endpoints::serve(listener, metrics.registry.clone(), readiness.clone()));

    let elector = if args.leader_elect { Some(Elector::join(api, &config.instance()).await?) } else { None };
    Ok((connection, elector))
}

async fn permissions(api: &Api, config: &Config) -> BTreeSet<Permission> {
    let mut permissions: BTreeSet<_> =
        access::required_kinds(api).await.iter().flat_map(Permission::to_follow).collect();
    permissions.extend(writer::PERMISSIONS);
    let preempting = config.profiles.iter().filter(|profile| profile.preemption.enabled);
    permissions.extend(preempting.flat_map(writer::preemption_permissions));
    permissions
}
