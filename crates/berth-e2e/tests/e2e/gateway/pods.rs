//! A stand-in for the container runtime. Each bound pod gets a loopback address and a backend.

use std::{
    collections::HashMap,
    net::{Ipv4Addr, TcpListener},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use kube::runtime::watcher::Event;
use tokio::{
    sync::watch::{Sender, channel},
    task::{JoinHandle, JoinSet},
};

use super::backend::{Backend, Ledger};
use crate::harness::*;

/// A terminating pod serves on for this long, as with a `preStop` hook. Without one, no proxy can
/// keep a request from meeting a connection just as it closes.
const PRE_STOP: Duration = Duration::from_secs(2);

/// By pod. Taking the sender stops the backend.
type Switches = Arc<Mutex<HashMap<String, Option<Sender<()>>>>>;

pub struct Pods {
    /// What every backend listens on.
    pub port: u16,
    pub ledger: Arc<Ledger>,
    switches: Switches,
    task: JoinHandle<()>,
    /// Keeps other tests off the port.
    _reservation: TcpListener,
}

impl Pods {
    pub fn start(api: &Api) -> Self {
        let (port, ledger, switches) = (free_port(), Arc::new(Ledger::new()), Switches::default());
        let _reservation = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
        let task = RUNTIME.spawn(run(api.clone(), port, ledger.clone(), switches.clone()));
        Self { port, ledger, switches, task, _reservation }
    }

    /// Stops a pod's backend. The pod stays Ready, as it does until a probe fails.
    pub fn stop_listening(&self, pod: &Object) {
        self.switches.lock().unwrap().insert(pod.name().to_owned(), None);
        let address = (pod.text("/status/podIP").unwrap(), self.port);
        eventually("the backend has stopped", || std::net::TcpStream::connect(address).is_err());
    }
}

impl Drop for Pods {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn run(api: Api, port: u16, ledger: Arc<Ledger>, switches: Switches) {
    let (mut events, mut tasks) = (watch(&api, "v1", "Pod"), JoinSet::new());
    let mut terminations = HashMap::new();
    let mut addresses = (Ipv4Addr::new(127, 1, 0, 1).to_bits()..).map(Ipv4Addr::from_bits);
    while let Some(event) = events.next().await {
        let (Event::Apply(pod) | Event::InitApply(pod)) = event else { continue };
        let name = pod.name().to_owned();
        if pod.is_terminating() {
            terminations.remove(&name);
        } else if pod.node_name().is_some() && !switches.lock().unwrap().contains_key(&name) {
            let address = addresses.next().unwrap();
            let listener = tokio::net::TcpListener::bind((address, port)).await.unwrap();
            let ((switch, running), (termination, mut terminating)) = (channel(()), channel(()));
            switches.lock().unwrap().insert(name.clone(), Some(switch));
            terminations.insert(name.clone(), termination);
            let serve = Backend { pod: name.clone(), ledger: ledger.clone() }.serve(listener, running);
            let (api, switches) = (api.clone(), switches.clone());
            tasks.spawn(async move {
                let status = json!({"status": {"podIP": address, "podIPs": [{"ip": address}]}});
                api.exchange("PATCH", &format!("{}/status", pod.path()), &status).await;
                let stop = async {
                    let _ = terminating.changed().await;
                    tokio::time::sleep(PRE_STOP).await;
                    switches.lock().unwrap().insert(name, None);
                };
                tokio::join!(serve, stop);
                api.exchange("DELETE", &pod.path(), &json!({"gracePeriodSeconds": 0})).await;
            });
        }
    }
}
