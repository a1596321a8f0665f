//! `berth gateway`: its flags, its start, and its stop.

use std::{net::SocketAddr, num::NonZero, path::PathBuf, pin::pin, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use berth_gateway::{
    control::{self, Control, Identity},
    proxy::{self, Threads},
    settings::Defaults,
};
use berth_kube::{
    Api, access,
    election::{Elector, Leadership, campaigning},
};
use humantime::parse_duration;
use prometheus::Registry;
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::oneshot,
    time::sleep,
};

use crate::{
    config,
    exit::Exit,
    input::kubeconfig,
    output::logging,
    server::{endpoints, endpoints::Readiness, http},
};

const LEASE: &str = "berth-gateway";
const UNINSTALL_TIMEOUT: Duration = Duration::from_secs(120);
/// The listen backlog, which the kernel may cap.
const BACKLOG: u32 = 4096;

/// Proxy requests to annotated Deployments, and scale those on their concurrency, down to zero
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth gateway --proxy-listen 127.0.0.1:8080\n  \
                        curl -H 'Host: model.default' 127.0.0.1:8080")]
pub struct Args {
    /// Where to take requests, as HTTP/1.1 or h2c
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    proxy_listen: SocketAddr,
    /// Where to serve /metrics, /livez and /readyz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:10263")]
    listen: SocketAddr,
    /// A configuration file, whose key `gateway` holds the defaults
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How many threads serve requests [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Without it, two gateways would each allow the whole hard limit
    #[arg(long, value_name = "BOOL", default_value_t = true, num_args = 0..=1, require_equals = true,
          default_missing_value = "true", action = clap::ArgAction::Set)]
    leader_elect: bool,
    /// After SIGTERM, how long to take new connections while traffic moves to another gateway
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    shutdown_delay: Duration,
    /// After that, how long requests may take to finish
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    drain_timeout: Duration,
    /// Serve nothing: scale up every Deployment that could not do without the gateway, and exit
    #[arg(long)]
    uninstall: bool,
    #[command(flatten)]
    cluster: kubeconfig::Flags,
    #[command(flatten)]
    logging: logging::Flags,
}

struct Gateway {
    control: Control,
    readiness: Readiness,
    elector: Option<Elector>,
}

pub fn run(args: Args) -> Result<Exit> {
    let defaults = config::gateway(args.config.as_deref())?;
    args.logging.install();
    // The proxy has threads of its own. With two here, a long list does not hold up new connections.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    match args.uninstall {
        true => runtime.block_on(uninstall(&args, &defaults))?,
        false => runtime.block_on(serve(&args, defaults))?,
    }
    Ok(Exit::Success)
}

async fn uninstall(args: &Args, defaults: &Defaults) -> Result<()> {
    let (api, identity) = (connect(args).await?, Identity::new(args.proxy_listen));
    let mut control =
        Control::start(&api, defaults, identity, Leadership::uncontested(), &Registry::new()).await?;
    control.is_uninstalling = true;
    let mut gateway = Gateway { control, readiness: Readiness::default(), elector: None };
    let timed_out = gateway.run_until(sleep(UNINSTALL_TIMEOUT), Control::has_restored_all).await;
    ensure!(timed_out.is_none(), "some Deployments could not be scaled up; the log names them");
    Ok(())
}

async fn serve(args: &Args, defaults: Defaults) -> Result<()> {
    let mut signal = pin!(http::stop_signal()?);
    let listener = listen(args.proxy_listen)
        .with_context(|| format!("cannot listen on {} (choose another --proxy-listen)", args.proxy_listen))?;
    let threads = args.threads.and_then(|count| NonZero::new(count.into()));
    let threads = threads.or(thread::available_parallelism().ok());
    let threads = Threads::start(threads.unwrap_or(NonZero::<usize>::MIN))?;
    let mut gateway = tokio::select! {
        started = start(args, &defaults, Identity::new(listener.local_addr()?)) => started?,
        () = &mut signal => return Ok(()),
    };
    // Until the routes are known, connections wait in the kernel's backlog.
    if gateway.run_until(&mut signal, Control::has_synced).await.is_none() {
        tracing::info!(proxy = %listener.local_addr()?, "serving");
        let ((close, closed), routes) = (oneshot::channel::<()>(), gateway.control.routes.clone());
        let closed = async { _ = closed.await };
        let proxy =
            tokio::spawn(proxy::serve(listener, threads, routes, defaults, closed, args.drain_timeout));
        gateway.run_until(signal, |_| false).await;

        tracing::info!("stopping");
        gateway.control.is_stopping = true;
        let mut drained = pin!(async {
            sleep(args.shutdown_delay).await;
            drop(close);
            proxy.await
        });
        // The successor learns from this gateway's reports which slots its requests still hold.
        while gateway.run_until(&mut drained, Control::can_hand_over).await.is_none() {
            let Some(elector) = &mut gateway.elector else { break };
            elector.release(Some(gateway.control.identity.id)).await;
        }
        gateway.control.report_for_the_last_time().await;
    }
    if let Some(elector) = &mut gateway.elector {
        elector.release(None).await;
    }
    Ok(())
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn connect(args: &Args) -> Result<Api> {
    let api = Api::new(args.cluster.connect().await?);
    access::require(&api, &control::permissions(), "manifests/gateway/rbac.yaml").await?;
    Ok(api)
}

async fn start(args: &Args, defaults: &Defaults, identity: Identity) -> Result<Gateway> {
    let api = connect(args).await?;
    let (registry, readiness) = (Registry::new(), Readiness::default());
    let listener = http::listen(args.listen).await?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), listen = %listener.local_addr()?, "starting");
    tokio::spawn(endpoints::serve(listener, registry.clone(), readiness.clone()));
    let elector = match args.leader_elect {
        true => Some(Elector::join_with_contact(&api, LEASE, Some(identity.contact())).await?),
        false => None,
    };
    let leadership = elector.as_ref().map_or_else(Leadership::uncontested, Elector::leadership);
    Ok(Gateway {
        control: Control::start(&api, defaults, identity, leadership, &registry).await?,
        readiness,
        elector,
    })
}

impl Gateway {
    /// Runs the control loop and the election until `event`, whose result it returns, or until `is_done`.
    async fn run_until<T>(
        &mut self,
        event: impl Future<Output = T>,
        is_done: fn(&Control) -> bool,
    ) -> Option<T> {
        let Self { control, readiness, elector } = self;
        let controlling = async {
            while !is_done(control) {
                control.turn().await;
                readiness.set(control.has_synced());
            }
        };
        let work = async {
            tokio::select! {
                result = event => Some(result),
                () = controlling => None,
            }
        };
        campaigning(elector.as_mut(), work).await
    }
}
