//! When a Lease may be taken.
//!
//! Its timestamps come from other machines' clocks, and are never read. It has expired once this
//! process has seen the same version for a whole lease duration, by its own monotonic clock.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;

pub const LEASE_DURATION: Duration = Duration::from_secs(15);
/// The most that another holder is believed when it names a duration of its own.
const LONGEST_DURATION: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// It is still ours, so nobody else has led in between.
    Renew,
    Take,
    Wait,
}

pub struct Candidate {
    pub identity: String,
    rival: Option<Sighting>,
}

struct Sighting {
    /// `None` once the Lease has been deleted.
    version: Option<String>,
    since: Instant,
    duration: Duration,
}

impl Candidate {
    pub fn new(identity: String) -> Self {
        Self { identity, rival: None }
    }

    /// `now` must be no earlier than the reply that showed the Lease.
    pub fn consider(&mut self, lease: Option<&Lease>, now: Instant) -> Move {
        let last = self.rival.take();
        let duration = match (lease, &last) {
            (Some(lease), _) => match holder(lease) {
                None => return Move::Take,
                Some(holder) if holder == self.identity => return Move::Renew,
                Some(_) => duration(lease),
            },
            // Deleting a Lease does not tell its holder to stop.
            (None, Some(last)) => last.duration,
            (None, None) => return Move::Take,
        };
        let version = lease.and_then(|lease| lease.metadata.resource_version.clone());
        let since = last.filter(|last| last.version == version).map_or(now, |last| last.since);
        self.rival = Some(Sighting { version, since, duration });
        if now.duration_since(since) >= duration { Move::Take } else { Move::Wait }
    }
}

pub fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

fn duration(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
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

    /// The move after each sighting, which is made at that second.
    fn moves<const N: usize>(sightings: [(u64, Option<Lease>); N]) -> [Move; N] {
        let (mut candidate, start) = (Candidate::new("me".into()), Instant::now());
        sightings
            .map(|(second, lease)| candidate.consider(lease.as_ref(), start + Duration::from_secs(second)))
    }

    #[test]
    fn a_lease_that_nobody_holds_is_taken_at_once() {
        assert_eq!(moves([(0, None)]), [Move::Take]);
        assert_eq!(moves([(0, lease("other", 1)), (1, lease("", 2))]), [Move::Wait, Move::Take]);
    }

    #[test]
    fn a_lease_expires_by_our_clock_whatever_its_timestamps_say() {
        let seen = [0, 14, 15].map(|second| (second, lease("other", 1)));
        assert_eq!(moves(seen), [Move::Wait, Move::Wait, Move::Take]);
    }

    #[test]
    fn a_renewal_starts_the_wait_again() {
        let seen =
            [(0, 1), (14, 2), (28, 2), (29, 2)].map(|(second, version)| (second, lease("other", version)));
        assert_eq!(moves(seen), [Move::Wait, Move::Wait, Move::Wait, Move::Take]);
    }

    #[test]
    fn the_holder_of_a_deleted_lease_gets_its_time() {
        let seen = [(0, lease("other", 1)), (10, None), (24, None), (25, None)];
        assert_eq!(moves(seen), [Move::Wait, Move::Wait, Move::Wait, Move::Take]);
    }

    #[test]
    fn our_own_lease_is_renewed_however_late() {
        assert_eq!(moves([(0, lease("me", 1)), (900, lease("me", 1))]), [Move::Renew; 2]);
    }
}
