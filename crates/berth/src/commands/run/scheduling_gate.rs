//! Whether the engine may decide at this moment.

use std::time::{Duration, Instant};

use berth_core::{Change, Engine, Time, model::Object};
use berth_kube::election::Leadership;

use super::startup_hold::{CATCH_UP, StartupHold};

/// A watch that takes longer to show our own binds is as slow to show another scheduler's.
const LONGEST_LAG: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GateState {
    /// A kind has yet to be listed.
    Stale,
    Standby,
    /// The start-up hold, which lasts until this time at the latest.
    Holding(Instant),
    /// The watch of pods lags, and is given until this time to catch up.
    Lagging(Instant),
    Clear,
}

impl GateState {
    /// A standby is ready too, or a rolling update would wait for it for ever.
    pub fn is_ready(self) -> bool {
        matches!(self, Self::Standby | Self::Lagging(_) | Self::Clear)
    }
}

enum Start {
    Waiting { quiet: Duration },
    Holding(StartupHold),
    Over,
}

pub struct SchedulingGate {
    pub leadership: Leadership,
    start: Start,
    /// Whether a bind was overdue at the last look.
    was_lagging: bool,
    lags_until: Option<Instant>,
}

impl SchedulingGate {
    pub fn new(leadership: Leadership, quiet: Duration) -> Self {
        Self { leadership, start: Start::Waiting { quiet }, was_lagging: false, lags_until: None }
    }

    /// Watches for the predecessor's binds. Call it before the engine takes the change.
    pub fn observe(&mut self, change: &Change, engine: &Engine, now: Instant) {
        if let (Change::Applied(Object::Pod(pod)), Start::Holding(hold)) = (change, &mut self.start)
            && pod.node_name.is_some()
            && engine.is_pending(&pod.key)
        {
            hold.bind_landed(now);
        }
    }

    /// The watches must be in sync. `now` and `time` are one moment, on the process's clock and the engine's.
    pub fn gate_state(&mut self, engine: &Engine, now: Instant, time: Time) -> GateState {
        let Some(lead) = self.leadership.lead(now) else { return GateState::Standby };
        if let Start::Waiting { quiet } = self.start {
            // With no pod pending, there is no bind that could still land.
            self.start = match lead.handover.is_some() || engine.has_pending() {
                true => Start::Holding(StartupHold::new(lead.handover, quiet, lead.since, now)),
                false => Start::Over,
            };
        }
        if let Start::Holding(hold) = &self.start {
            match hold.lasts_until(|| engine.newest_pod_version(), now) {
                Some(until) => return GateState::Holding(until),
                None => self.start = Start::Over,
            }
        }
        let is_lagging =
            engine.oldest_unseen_bind().is_some_and(|accepted| time.since(accepted) >= LONGEST_LAG);
        if std::mem::replace(&mut self.was_lagging, is_lagging) || is_lagging {
            // When the bind shows at last, all that has happened since is still to come.
            self.lags_until = Some(now + CATCH_UP);
        }
        self.lags_until.filter(|&until| now < until).map_or(GateState::Clear, GateState::Lagging)
    }

    /// Whether this instance leads, and has seen the whole cluster since. Before that, a fence may be needed by
    /// a pod that is yet to be listed.
    pub fn may_lift_fences(&self, now: Instant) -> bool {
        !matches!(self.start, Start::Waiting { .. }) && self.leadership.lead(now).is_some()
    }

    pub fn has_led(&self, now: Instant) -> bool {
        self.has_started() || self.leadership.lead(now).is_some()
    }

    /// Whether the predecessor's binds are all accounted for.
    pub fn has_started(&self) -> bool {
        matches!(self.start, Start::Over)
    }
}
