//! Takes in claims, classes and slices, keeps the devices of a write that is in doubt, and frees a pod from
//! an allocation that is in its way.

use super::{Engine, LATEST_LANDING, Timer, output::Call};
use crate::{
    Time,
    model::{
        Key, Name, Pod,
        devices::{ClaimEdit, ClaimWrite, Class, ResourceClaim, Slice},
    },
    plugins::{
        filter,
        filter::{ClusterEvent, NodeView, PreparedFilters},
    },
    protocol::Outcome,
    schedule::Job,
    snapshot::{PodId, PreBindStep, Reservation},
    time::backoff,
};

/// An allocation that no pod waits for any more, but whose write could still land.
pub(super) struct UnconfirmedWrite {
    reservation: Reservation,
    resource_version: Name,
    until: Time,
}

impl Engine {
    pub(super) fn set_device_class(&mut self, name: &Name, class: Option<Class>) {
        let classes = &mut self.snapshot.devices.classes;
        if classes.get(name) != class.as_ref() {
            classes.remove(name);
            classes.extend(class.map(|class| (name.clone(), class)));
            self.defer_parked(ClusterEvent::DEVICES, |_| true);
        }
    }

    pub(super) fn set_slice(&mut self, name: &Name, slice: Option<Slice>) {
        if self.snapshot.devices.inventory.set(name, slice) {
            self.defer_parked(ClusterEvent::DEVICES, |_| true);
        }
    }

    pub(super) fn set_device_claim(&mut self, key: &Key, claim: Option<ResourceClaim>, now: Time) {
        let claims = &mut self.snapshot.devices.claims;
        let before = claims.set(key, claim);
        let allocation = claims.get(key).and_then(|claim| claim.allocation.as_ref());
        let frees = before.and_then(|before| before.allocation).is_some_and(|held| Some(&held) != allocation);
        self.defer_parked(ClusterEvent::DEVICES, |pod| {
            frees || pod.device_claim_keys().any(|own| own == *key)
        });
        self.settle_doubts(now);
        self.binder.claims_changed(&mut self.out, now);
    }

    /// For a binding that ends. The API server would let a late write give a device to a second claim.
    pub(super) fn hold_doubtful_devices(&mut self, needs: &[PreBindStep], now: Time) {
        let claims = &mut self.snapshot.devices.claims;
        for need in needs {
            if let PreBindStep::Devices(reservation) = need
                && let Ok(Some(ClaimWrite { edit, resource_version, .. })) = claims.next_write(reservation)
                && matches!(edit, ClaimEdit::Reserve { allocation: Some(_), .. })
            {
                claims.reserve(reservation);
                let until = now + LATEST_LANDING;
                self.doubts.push(UnconfirmedWrite {
                    reservation: reservation.clone(),
                    resource_version,
                    until,
                });
            }
        }
        self.settle_doubts(now);
    }

    /// A write cannot land once its claim has a new version.
    pub(super) fn settle_doubts(&mut self, now: Time) {
        let (claims, before) = (&mut self.snapshot.devices.claims, self.doubts.len());
        self.doubts.retain(|UnconfirmedWrite { reservation, resource_version, until }| {
            let claim = claims.get(&reservation.claim);
            let open = *until > now && claim.is_some_and(|claim| claim.resource_version == *resource_version);
            if !open {
                claims.release(reservation);
            }
            open
        });
        if self.doubts.len() < before {
            self.defer_parked(ClusterEvent::DEVICES, |_| true);
        }
        if let Some(doubt) = self.doubts.first() {
            self.out.timers.set(Timer::SettleDoubts, doubt.until);
        }
    }

    /// Whether a pod would fit once Kubernetes has deallocated the claims of pods that are gone.
    pub(super) fn awaits_released_devices(&self, id: PodId) -> bool {
        let pod = &self.snapshot.pod(id).pod;
        !pod.device_claims.is_empty()
            && PreparedFilters::new(pod, &self.snapshot).is_ok_and(|filters| {
                let mut views = self.snapshot.nodes().map(|state| filters.view(state));
                views.any(|view| {
                    filters.check(&view).is_err()
                        && filters.check(&NodeView { settling: true, ..view }).is_ok()
                })
            })
    }

    /// Deallocates the stale claims of a unit that fits nowhere. False if it has none.
    pub(super) fn release_stale_claims(&mut self, job: &Job) -> bool {
        let stale =
            |id| self.stale_claims(&self.snapshot.pod(id).pod).into_iter().map(move |claim| (id, claim));
        let stale: Vec<_> = job.ids().flat_map(stale).collect();
        stale.iter().for_each(|(id, claim)| self.deallocate(*id, claim));
        !stale.is_empty()
    }

    /// For a pod that fits nowhere: its claims that nobody else uses, and that keep it off a node with room.
    fn stale_claims(&self, pod: &Pod) -> Vec<Key> {
        let (snapshot, claims) = (&self.snapshot, &self.snapshot.devices.claims);
        let is_stale = |key: &Key| {
            let Some(claim @ ResourceClaim { allocation: Some(allocation), problem: None, .. }) =
                claims.get(key)
            else {
                return false;
            };
            claims.consumers(claim).all(|consumer| consumer.uid == pod.uid)
                && snapshot.nodes().filter(|state| !allocation.reaches(&state.node)).any(|state| {
                    filter::check_local(&pod.shape, &NodeView::new(snapshot, state, pod.priority())).is_ok()
                })
        };
        pod.device_claim_keys().filter(|key| claims.is_deallocating(key) || is_stale(key)).collect()
    }

    fn deallocate(&mut self, id: PodId, key: &Key) {
        self.snapshot.devices.claims.set_deallocating(key);
        self.out.calls.push_for(Call::Deallocate(id, key.clone()), &self.snapshot.pod(id).pod);
    }

    /// The pod's next attempt sends a failed deallocation again.
    pub(super) fn deallocation_ended(&mut self, id: PodId, outcome: Outcome, now: Time) {
        let (Outcome::Refused(error) | Outcome::Throttled(error) | Outcome::Unknown(error)) = outcome else {
            return;
        };
        if self.pending.contains(id) && self.binder.get(id).is_none() {
            self.queue.back_off(id, now + backoff(self.pending.count_failure(id)));
            self.out.write_failed(&self.snapshot.pod(id).pod, "deallocate", error);
        }
    }
}
