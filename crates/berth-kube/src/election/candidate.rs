//! Decides when a Lease may be taken.
//!
//! A Lease's timestamps come from other machines' clocks, so they are never read. As in client-go's
//! `leaderelection`, it has expired once this process has seen it unchanged for a whole lease duration.

use std::time::{Duration, Instant};

use super::lease::Lease;

pub const LEASE_DURATION: Duration = Duration::from_secs(15);
/// The cap on the `leaseDurationSeconds` that another holder sets.
const LONGEST_DURATION: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// The Lease is still ours, so nobody else has led in between.
    Renew,
    Take,
    Wait,
}

pub struct Candidate {
    pub identity: String,
    last_seen: Option<Observation>,
}

/// A version of the Lease that another process holds, and when it was first seen.
struct Observation {
    /// `None` once the Lease has been deleted.
    version: Option<String>,
    since: Instant,
    duration: Duration,
}

impl Candidate {
    pub fn new(identity: String) -> Self {
        Self { identity, last_seen: None }
    }

    /// `now` must be no earlier than the reply that showed the Lease.
    pub fn consider(&mut self, lease: Option<&Lease>, now: Instant) -> Action {
        let last = self.last_seen.take();
        let duration = match (lease, &last) {
            (Some(lease), _) => match lease.holder() {
                None => return Action::Take,
                Some(holder) if holder == self.identity => return Action::Renew,
                Some(_) => duration(lease),
            },
            // Deleting a Lease does not tell its holder to stop.
            (None, Some(last)) => last.duration,
            (None, None) => return Action::Take,
        };
        let version = lease.and_then(|lease| lease.metadata.resource_version.clone());
        let since = last.filter(|last| last.version == version).map_or(now, |last| last.since);
        self.last_seen = Some(Observation { version, since, duration });
        if now.duration_since(since) >= duration { Action::Take } else { Action::Wait }
    }
}

fn duration(lease: &Lease) -> Duration {
    let seconds = lease.spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
    seconds.map_or(LEASE_DURATION, Duration::from_secs).min(LONGEST_DURATION)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lease(holder: &str, version: u32) -> Option<Lease> {
        let spec = json!({
            "holderIdentity": holder,
            "leaseDurationSeconds": 15,
            "renewTime": "2001-01-01T00:00:00.000000Z",
        });
        serde_json::from_value(json!({"metadata": {"resourceVersion": version.to_string()}, "spec": spec}))
            .ok()
    }

    /// The action after each observation, which is made at the given second.
    fn actions<const N: usize>(observations: [(u64, Option<Lease>); N]) -> [Action; N] {
        let (mut candidate, start) = (Candidate::new("me".into()), Instant::now());
        observations
            .map(|(second, lease)| candidate.consider(lease.as_ref(), start + Duration::from_secs(second)))
    }

    #[test]
    fn a_lease_that_nobody_holds_is_taken_at_once() {
        assert_eq!(actions([(0, None)]), [Action::Take]);
        assert_eq!(actions([(0, lease("other", 1)), (1, lease("", 2))]), [Action::Wait, Action::Take]);
    }

    #[test]
    fn a_lease_expires_by_our_clock_whatever_its_timestamps_say() {
        let seen = [0, 14, 15].map(|second| (second, lease("other", 1)));
        assert_eq!(actions(seen), [Action::Wait, Action::Wait, Action::Take]);
    }

    #[test]
    fn a_renewal_starts_the_wait_again() {
        let seen =
            [(0, 1), (14, 2), (28, 2), (29, 2)].map(|(second, version)| (second, lease("other", version)));
        assert_eq!(actions(seen), [Action::Wait, Action::Wait, Action::Wait, Action::Take]);
    }

    #[test]
    fn the_holder_of_a_deleted_lease_gets_its_time() {
        let seen = [(0, lease("other", 1)), (10, None), (24, None), (25, None)];
        assert_eq!(actions(seen), [Action::Wait, Action::Wait, Action::Wait, Action::Take]);
    }

    #[test]
    fn our_own_lease_is_renewed_however_late() {
        assert_eq!(actions([(0, lease("me", 1)), (900, lease("me", 1))]), [Action::Renew; 2]);
    }
}
