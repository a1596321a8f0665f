//! How far reserved room is from being free, when deadlines will free it, and when its reservation lapses.

use std::{sync::Arc, time::Duration};

use crate::{
    Config, Time,
    model::{Amount, Pod, Rank},
    plugins::filter::NodeView,
    policy::{Displaceable, Eligibility, Ground, Policy, backfill},
    snapshot::{NodeId, PodId, PodState, Snapshot},
};

/// A trickle of freed room renews a reservation for no more than this many timeouts in all.
const MAX_TIMEOUTS: u32 = 12;
/// A node that lacks all of a request.
const WHOLE: u64 = 1_000_000;

/// How far a node is from having room for a pod.
#[derive(Clone, Copy)]
pub struct Outlook {
    /// The largest share of any request that it lacks, out of [`WHOLE`].
    pub shortfall: u64,

    /// When deadlines end it at the latest.
    pub free_by: Option<Time>,
}

/// When a resident gives up its room to a waiting pod.
#[derive(Clone, Copy, PartialEq)]
pub enum Departure {
    /// It is leaving, or the pod may evict it.
    AtHand(Time),
    ByDeadline(Time),
    Someday,
    Never,
}

impl Departure {
    pub fn of(state: &PodState, pod: &Pod, policy: &Policy, snapshot: &Snapshot) -> Self {
        let (resident, now) = (&state.pod, policy.now);
        let is_fellow = policy.gang.is_some() && resident.gang_key().as_ref() == policy.gang;
        let may_evict = policy.preemption().enabled && !pod.shape.never_preempts;
        match policy.eligibility(state) {
            _ if resident.belongs_to_its_node() || is_fellow => Self::Never,
            Eligibility::LeavesIn(wait) => Self::AtHand(now + wait),
            Eligibility::Evictable if may_evict => Self::AtHand(now),
            Eligibility::EvictableFrom(time) if may_evict => Self::ByDeadline(time),
            _ if resident.is_service() || resident.deletion.is_some() => Self::Never,
            _ => snapshot.ends_by(resident, now).map_or(Self::Someday, Self::ByDeadline),
        }
    }

    fn latest(self) -> Option<Time> {
        if let Self::AtHand(time) | Self::ByDeadline(time) = self { Some(time) } else { None }
    }
}

impl Outlook {
    /// `None` if the node may never have room.
    pub fn of(pod: &Pod, view: &NodeView, policy: &Policy) -> Option<Self> {
        let mut outlook = Self { shortfall: 0, free_by: Some(policy.now) };
        for (resource, request) in pod.shape.requests.iter() {
            let mut missing = request - view.free(resource);
            if missing <= 0 {
                continue;
            }
            let residents = view.state.residents.iter().map(|&id| view.snapshot.pod(id));
            let mut departures: Vec<_> = residents
                .map(|it| {
                    (Departure::of(it, pod, policy, view.snapshot), it.pod.shape.requests.get(resource))
                })
                .collect();
            departures.retain(|&(departure, frees)| departure != Departure::Never && frees > 0);
            departures.sort_by_key(|(departure, _)| (departure.latest().is_none(), departure.latest()));
            let at_hand: Amount = departures
                .iter()
                .filter(|(it, _)| matches!(it, Departure::AtHand(_)))
                .map(|(_, frees)| frees)
                .sum();
            let share = (missing - at_hand).clamp(0, request) * Amount::from(WHOLE) / request;
            let (last, _) = departures.iter().find(|(_, frees)| {
                missing -= frees;
                missing <= 0
            })?;
            outlook.shortfall = outlook.shortfall.max(share as u64);
            outlook.free_by = outlook.free_by.zip(last.latest()).map(|(a, b)| a.max(b));
        }
        Some(outlook)
    }
}

/// What a job's reserved room looks like as a whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prospect {
    /// The sum over its tasks of the shares that are not free yet.
    shortfall: u64,
    /// Some of the room is free.
    is_partly_idle: bool,
    /// When deadlines free all of it at the latest.
    pub free_by: Option<Time>,
}

impl Prospect {
    /// Whether the job needs no more than evictions that it may make now.
    pub fn is_at_hand(&self) -> bool {
        self.shortfall == 0
    }

    /// For these pods on these nodes. The pods may have reserved them, or be nowhere.
    pub fn of(places: &[(PodId, NodeId)], policy: &Policy, snapshot: &Snapshot) -> Self {
        let mut places = places.to_vec();
        places.sort_by_key(|&(_, node)| node);
        let mut prospect = Self { shortfall: 0, is_partly_idle: false, free_by: Some(policy.now) };
        for on_node in places.chunk_by(|a, b| a.1 == b.1) {
            // The pods of one node count as one that is as large as all of them.
            let mut together = snapshot.pod(on_node[0].0).pod.clone();
            for &(id, _) in &on_node[1..] {
                Arc::make_mut(&mut together.shape).requests.add(&snapshot.pod(id).pod.shape.requests, 1);
            }
            let view = NodeView {
                backfills: true,
                ..NodeView::new(snapshot, snapshot.node(on_node[0].1), policy.rank)
            };
            let outlook = Outlook::of(&together, &view, policy);
            let shortfall = outlook.map_or(WHOLE, |it| it.shortfall);
            prospect.shortfall += shortfall;
            prospect.is_partly_idle |= shortfall < WHOLE;
            prospect.free_by = prospect.free_by.zip(outlook.and_then(|it| it.free_by)).map(|(a, b)| a.max(b));
        }
        // The job may lack something other than requests, such as devices, of which deadlines tell nothing here.
        prospect.free_by = prospect.free_by.filter(|&time| time > policy.now);
        prospect
    }
}

/// The guests of these pods, as a ground for evictions.
pub fn guests_of(hosts: &[PodId], snapshot: &Snapshot) -> Option<Arc<Displaceable>> {
    let pods = backfill::guests_of(hosts, snapshot);
    (!pods.is_empty()).then(|| Arc::new(Displaceable { pods, ground: Ground::Guest }))
}

/// For the room that is reserved for the job of this pod.
pub fn of_reserved(host: PodId, config: &Config, snapshot: &Snapshot, now: Time) -> Option<Prospect> {
    let pod = &snapshot.pod(host).pod;
    let gang = pod.gang_key();
    let is_fellow = |id: PodId| id == host || (gang.is_some() && snapshot.pod(id).pod.gang_key() == gang);
    let places: Vec<_> = snapshot.reservations().filter(|&(id, _)| is_fellow(id)).collect();
    let guests = guests_of(&Vec::from_iter(places.iter().map(|&(id, _)| id)), snapshot);
    let policy =
        Policy::new(config.profile(&pod.shape.scheduler_name)?, Rank::of(&pod.shape), gang.as_ref(), now);
    Some(Prospect::of(&places, &policy.displacing(guests.as_ref()), snapshot))
}

/// How a job's reservation has fared, which decides when it lapses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReservationHistory {
    /// No room is reserved for the job until then.
    pub rests_until: Time,
    /// When the reservation began to keep room idle or was last renewed, and its shortfall at that time.
    renewed: Option<(Time, u64)>,
    /// When it lapses however often it is renewed.
    ends: Time,
}

impl ReservationHistory {
    /// A reservation is renewed whenever it lacks less than ever before. Returns when it lapses.
    pub fn observe(&mut self, prospect: &Prospect, timeout: Duration, now: Time) -> Option<Time> {
        let (since, shortfall) = match self.renewed {
            None if !prospect.is_partly_idle => return None,
            None => {
                self.ends = now + timeout.saturating_mul(MAX_TIMEOUTS);
                (now, prospect.shortfall)
            }
            Some((_, before)) if prospect.shortfall < before => (now, prospect.shortfall),
            Some(unchanged) => unchanged,
        };
        let lapses = self.ends.min(since + timeout);
        self.renewed = Some((since, shortfall));
        if lapses <= now {
            *self = Self { rests_until: now + timeout, ..Self::default() };
        }
        Some(lapses)
    }
}
