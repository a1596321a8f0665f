//! Turns the calls that wait into writes, and routes each outcome to the part that asked for it.

use super::{
    Engine,
    evictor::Request,
    neighbours::{Context, fences},
    output::Call,
};
use crate::{
    EngineEvent, Time,
    model::{
        Key, Name,
        devices::{ClaimEdit, ClaimWrite},
    },
    protocol::{Outcome, Write, WriteId},
    snapshot::PodId,
};

/// What a write was for.
pub(super) enum InFlight {
    Deallocate(PodId),
    PreBind(PodId, Box<Write>),
    Bind(PodId),
    Status(PodId),
    GroupStatus(Key),
    QueueStatus(Name),
    Evict(Box<Request>),
    Fence(Name, bool),
}

/// A decision that must be checked again before its next write is sent.
#[derive(Clone, Copy)]
pub(super) enum Recheck {
    Bind(PodId),
    /// The pod is the preemptor.
    Plan(PodId),
}

impl Engine {
    /// The next fence, or the next bind, nomination or eviction in a namespace that is `open`. There is none
    /// while the next one is out of date: the following [`step`](Self::step) checks it again.
    pub fn poll_write(&mut self, open: impl Fn(&str) -> bool, now: Time) -> Option<(WriteId, Write)> {
        if open("")
            && let Some(fence) = self.poll_fence(true, now)
        {
            return Some(fence);
        }
        loop {
            let call = self.out.calls.peek(&open)?;
            self.recheck = match call {
                Call::Bind(id) => self.binder.is_outdated(id, self.out.revision).then_some(Recheck::Bind(id)),
                Call::Evict(id) if !self.is_stopping => {
                    self.evictor.outdated_plan(id, &self.snapshot, self.out.revision).map(Recheck::Plan)
                }
                _ => None,
            };
            if self.recheck.is_some() {
                return None;
            }
            self.out.calls.remove(&call);
            if let Some(write) = self.write_for(call, now) {
                return Some(write);
            }
        }
    }

    /// The next condition to write in a namespace that is `open`. These can wait until there is slack.
    pub fn poll_report(&mut self, open: impl Fn(&str) -> bool, now: Time) -> Option<(WriteId, Write)> {
        loop {
            let call = self.out.reports.peek(&open)?;
            self.out.reports.remove(&call);
            if let Some(write) = self.write_for(call, now) {
                return Some(write);
            }
        }
    }

    /// The next fence to put up or take down. It needs no step, so that fences come down on time even while
    /// the watches are not `in_sync`.
    pub fn poll_fence(&mut self, in_sync: bool, now: Time) -> Option<(WriteId, Write)> {
        if !self.is_stopping {
            let context =
                Context { config: &self.config, snapshot: &self.snapshot, pending: &self.pending, now };
            for node in self.neighbours.review_fences(in_sync, context) {
                self.requeue(now).activate_nominees(node);
            }
        }
        let (node, up) = self.neighbours.fences.take_write()?;
        let node = self.snapshot.node(node).node.name.clone();
        let write = Write::Fence { node: node.clone(), instance: self.config.instance(), up };
        Some(self.track(write, InFlight::Fence(node, up)))
    }

    fn write_for(&mut self, call: Call, now: Time) -> Option<(WriteId, Write)> {
        let (write, purpose) = match call {
            Call::Bind(id) => (self.binder.take_bind(id, &self.snapshot)?, InFlight::Bind(id)),
            _ if self.is_stopping => return None,
            Call::PreBind(id) => {
                let write = self.binder.take_pre_bind(id, &self.snapshot, &mut self.out)?;
                (write.clone(), InFlight::PreBind(id, Box::new(write)))
            }
            Call::Deallocate(id, key) => {
                let claims = &self.snapshot.devices.claims;
                let claim = claims.get(&key).filter(|claim| claims.is_deallocating(&claim.key))?;
                (Write::DeviceClaim(ClaimWrite::new(claim, ClaimEdit::Deallocate)), InFlight::Deallocate(id))
            }
            Call::Status(id) => {
                (self.status.take_write(id, &self.snapshot.get_pod(id)?.pod)?, InFlight::Status(id))
            }
            Call::GroupStatus(gang) => {
                (self.group_status.write(gang.clone(), &self.snapshot)?, InFlight::GroupStatus(gang))
            }
            Call::QueueStatus(name) => (self.queue_status.write(&name)?, InFlight::QueueStatus(name)),
            Call::Evict(id) => {
                let Some(request) = self.evictor.take(id, &mut self.snapshot, now) else {
                    self.requeue(now).victims_spared(&[id]);
                    return None;
                };
                (Write::Evict(Box::new(request.eviction.clone())), InFlight::Evict(Box::new(request)))
            }
        };
        Some(self.track(write, purpose))
    }

    fn track(&mut self, write: Write, purpose: InFlight) -> (WriteId, Write) {
        self.last_write += 1;
        self.in_flight.insert(WriteId(self.last_write), purpose);
        (WriteId(self.last_write), write)
    }

    pub fn handle_outcome(&mut self, id: WriteId, outcome: Outcome, now: Time) {
        self.out.revision += 1;
        let Some(purpose) = self.in_flight.remove(&id) else { return };
        match purpose {
            InFlight::PreBind(pod, write) => {
                if let Some(setback) = self.binder.end_pre_bind(pod, &write, outcome, now) {
                    self.set_back(pod, setback, now);
                }
            }
            InFlight::Bind(pod) => match self.binder.end_bind(pod, outcome, &mut self.out, now) {
                Some(setback) => self.set_back(pod, setback, now),
                None => self.announce_bind(pod),
            },
            InFlight::Status(pod) => {
                let Some(state) = self.snapshot.get_pod(pod) else { return };
                self.status.write_ended(pod, &state.pod, outcome, &mut self.out, now);
                self.activate_if_nomination_stored(pod);
            }
            InFlight::GroupStatus(group) => {
                if let Some(error) = outcome.into_error() {
                    self.out.emit(EngineEvent::StatusFailed { kind: "PodGroup", key: group, error });
                }
            }
            InFlight::QueueStatus(name) => {
                if let Some(error) = outcome.into_error() {
                    self.queue_status.write_failed(&name, &mut self.out, now);
                    self.out.emit(EngineEvent::StatusFailed {
                        kind: "Queue",
                        key: Key::cluster_wide(name),
                        error,
                    });
                }
            }
            InFlight::Deallocate(pod) => {
                // The pod's next attempt sends a failed deallocation again.
                if let Some(error) = outcome.into_error()
                    && self.is_in_queue(pod)
                {
                    self.back_off(pod, now);
                    self.out.write_failed(&self.snapshot.pod(pod).pod, "deallocate", error);
                }
            }
            InFlight::Evict(request) => self.eviction_ended(*request, outcome, now),
            InFlight::Fence(name, up) => {
                let Some(node) = self.snapshot.node_named(&name).map(|state| state.id) else { return };
                let error = fences::error_of(outcome);
                if self.neighbours.fences.write_ended(node, up, error.is_none(), now) {
                    self.requeue(now).activate_nominees(node);
                }
                self.out.emit(EngineEvent::Fenced { node: name, up, error });
            }
        }
    }

    /// Evictions that wait for a pod's nomination are sent by its next attempt.
    pub(super) fn activate_if_nomination_stored(&mut self, id: PodId) {
        if self.evictor.is_blocked(id) && self.status.has_stored_nomination(id, &self.snapshot) {
            self.queue.activate(id);
        }
    }
}
