//! Both ends of the reports that followers send to the leader.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::{Duration, Instant},
};

use anyhow::Result;
use berth_core::model::Key;
use tokio::time::timeout;

use super::{Control, Ended};
use crate::{
    peers::{Reply, Report},
    proxy::send_report,
    upstream::{Endpoint, Pod},
};

/// A leader that is slower counts as unreachable, and requests are not passed on to it.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);

/// How the other gateways know and reach this one.
pub struct Identity {
    pub id: u64,
    pub(super) token: String,
    address: SocketAddr,
}

impl Identity {
    pub fn new(proxy: SocketAddr) -> Self {
        // Each `RandomState` is keyed from the system's source of randomness.
        let [id, high, low] = [0, 1, 2].map(|salt| RandomState::new().hash_one(salt));
        Self { id, token: format!("{high:016x}{low:016x}"), address: proxy }
    }

    /// What goes on the Lease while this gateway leads.
    pub fn contact(&self) -> String {
        format!("{}@{}", self.token, self.address)
    }
}

/// The follower's end.
impl Control {
    /// Starts a report, unless one is under way or no other gateway leads.
    pub(super) fn start_report(&mut self) {
        if !self.is_reporting
            && let Some(exchange) = self.exchange()
        {
            self.is_reporting = true;
            self.tasks.spawn(async move { Ended::Report(exchange.await) });
        }
    }

    /// Tells the leader that this gateway's requests have ended, so that it need not wait for a timeout.
    pub async fn report_for_the_last_time(&mut self) {
        if let Some(exchange) = self.exchange() {
            _ = exchange.await;
        }
    }

    fn exchange(&mut self) -> Option<impl Future<Output = Result<(Endpoint, Reply)>> + use<>> {
        let Some((leader, token)) = self.find_leader() else {
            self.leader.set_other(None);
            return None;
        };
        let (id, records) = (self.identity.id, self.records.digest());
        let mut report = Report { id, is_stopping: self.is_stopping, records, ..Report::default() };
        self.served.values_mut().for_each(|served| served.report(&mut report));
        Some(async move {
            let reply = timeout(REPORT_TIMEOUT, send_report(&leader, &token, &report)).await??;
            Ok((leader, reply))
        })
    }

    /// A leader that listens on every address is reached at that of its pod.
    fn find_leader(&self) -> Option<(Endpoint, String)> {
        let other = self.leadership.other_leader()?;
        let (token, address) = other.contact.as_ref()?.split_once('@')?;
        let mut address: SocketAddr = address.parse().ok()?;
        if address.ip().is_unspecified()
            && let Some(ip) = self.cluster.address_of(Key::new(self.api.namespace(), &other.host))
        {
            address.set_ip(ip);
        }
        let known = self.leader.other().filter(|known| known.address == address);
        Some((known.unwrap_or_else(|| Arc::new(Pod::new(other.host, address, false))), token.into()))
    }

    pub(super) fn take_reply(&mut self, outcome: Result<(Endpoint, Reply)>) {
        self.is_reporting = false;
        let (leader, Reply { draining, records }) = match outcome {
            Ok(answer) if !self.leadership.leads() => answer,
            outcome => {
                if let Err(error) = outcome
                    && !std::mem::replace(&mut self.has_lost_leader, true)
                {
                    tracing::warn!(%error, "cannot report to the leading gateway");
                }
                return self.leader.set_other(None);
            }
        };
        leader.close_idle();
        (self.last_led, self.has_lost_leader) = (Instant::now(), false);
        self.leader.set_other(Some(leader));
        for served in self.served.values() {
            served.workload.change(|state| {
                for replica in &mut state.throttle.replicas {
                    replica.is_draining = draining.contains(&replica.pod.uid);
                }
            });
        }
        if let Some(records) = records {
            self.records = records;
            self.stored.iter_mut().for_each(|stored| stored.doubt());
            self.route();
        }
    }
}

/// The leader's end.
impl Control {
    /// Returns `None` unless this gateway leads, so that the follower looks for the one that does.
    pub(super) fn hear(&mut self, report: Report) -> Option<Reply> {
        let now = Instant::now();
        let is_predecessor = self.leadership.lead(now)?.handover == Some(report.id);
        let records = (report.records != self.records.digest()).then(|| self.records.clone());
        self.peers.hear(report, now);
        let mut draining = BTreeSet::new();
        for served in self.served.values() {
            served.workload.change(|state| {
                for replica in &mut state.throttle.replicas {
                    replica.elsewhere = self.peers.in_flight(&replica.pod.uid);
                    draining.extend(replica.is_draining.then(|| replica.pod.uid.clone()));
                }
            });
        }
        if is_predecessor && !self.leader.has_heard_predecessor.swap(true, SeqCst) {
            self.served.values().for_each(|served| served.workload.fill_slots());
        }
        Some(Reply { draining, records })
    }

    /// Whether this gateway leads, and another is there to take over.
    pub fn can_hand_over(&self) -> bool {
        self.leadership.leads() && self.peers.has_successor(Instant::now())
    }

    pub(super) fn follow_election(&mut self) {
        if self.leadership.leads() {
            self.leader.set_other(None);
        } else {
            self.leader.has_heard_predecessor.store(false, SeqCst);
        }
        self.served.values().for_each(|served| served.workload.fill_slots());
        if self.has_synced {
            self.start_report();
        }
    }
}
