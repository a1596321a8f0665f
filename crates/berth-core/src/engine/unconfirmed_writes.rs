//! Device allocations that no pod waits for any more, but whose write could still land. Their devices stay
//! reserved, because the API server would let a late write give a device to a second claim.

use std::time::Duration;

use super::output::{Output, Timer};
use crate::{
    Time,
    model::Name,
    snapshot::{PreBindStep, Reservation, Snapshot},
};

/// The API server gives up on a request after a minute, so no write lands later than this.
pub const LATEST_LANDING: Duration = Duration::from_secs(70);

#[derive(Default)]
pub struct UnconfirmedWrites(Vec<UnconfirmedWrite>);

struct UnconfirmedWrite {
    reservation: Reservation,
    /// The write's precondition. It cannot land once the claim has another version.
    resource_version: Name,
    until: Time,
}

impl UnconfirmedWrites {
    /// Takes over the devices of a binding that ends, if the write that allocates them could still land.
    pub fn keep(&mut self, steps: &[PreBindStep], snapshot: &mut Snapshot, out: &mut Output, now: Time) {
        let (devices, until) = (&mut snapshot.devices, now + LATEST_LANDING);
        for step in steps {
            if let PreBindStep::Devices(reservation) = step
                && let Some(claim) = devices.claims.get(&reservation.claim)
                && (reservation.is_for(claim)
                    && claim.allocation.is_none()
                    && reservation.allocation.is_some())
            {
                let resource_version = claim.resource_version.clone();
                devices.claims.reserve(reservation);
                self.0.push(UnconfirmedWrite { reservation: reservation.clone(), resource_version, until });
            }
        }
        if !steps.is_empty() {
            self.expire(snapshot, out, now);
        }
    }

    /// Frees the devices of the writes that can no longer land. True if there were any.
    pub fn expire(&mut self, snapshot: &mut Snapshot, out: &mut Output, now: Time) -> bool {
        let before = self.0.len();
        self.0.retain(|UnconfirmedWrite { reservation, resource_version, until }| {
            let claim = snapshot.devices.claims.get(&reservation.claim);
            let may_land =
                *until > now && claim.is_some_and(|claim| claim.resource_version == *resource_version);
            if !may_land {
                snapshot.devices.claims.release(reservation);
                snapshot.recount_cards_of(reservation.allocation.as_deref());
            }
            may_land
        });
        if let Some(oldest) = self.0.first() {
            out.timers.set(Timer::UnconfirmedWrites, oldest.until);
        }
        self.0.len() < before
    }
}
