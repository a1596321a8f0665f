//! What the parts of the engine ask for: API calls, timers and events.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::{
    model::{Key, Name, Pod},
    namespace_queue::{NamespaceQueue, Position},
    protocol::EngineEvent,
    snapshot::PodId,
    time::Timers,
};

#[derive(Default)]
pub struct Output {
    /// The calls that carry out decisions.
    pub calls: Outbox,
    /// The status writes that only tell a pod why it waits.
    pub reports: Outbox,
    pub timers: Timers<Timer>,
    pub events: VecDeque<EngineEvent>,
    /// Goes up with every input and every step. A bind or an eviction is sent only at the revision at which
    /// it was last checked.
    pub revision: u64,
}

impl Output {
    pub fn emit(&mut self, event: EngineEvent) {
        self.events.push_back(event);
    }

    pub fn write_failed(&mut self, pod: &Pod, write: &'static str, error: String) {
        self.emit(EngineEvent::Failed { pod: pod.into(), write, error });
    }
}

/// An API call that waits to be sent. Its content is only worked out then, so that it cannot be out of date.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    Bind(PodId),
    /// The next write to one of the pod's volumes or claims.
    PreBind(PodId),
    Deallocate(PodId, Key),
    Status(PodId),
    GroupStatus(Key),
    QueueStatus(Name),
    /// The pod is the victim.
    Evict(PodId),
}

/// The calls that wait to be sent. Queuing one twice has no effect.
#[derive(Default)]
pub struct Outbox {
    queue: NamespaceQueue<Call>,
    positions: FxHashMap<Call, Position>,
}

impl Outbox {
    pub fn push(&mut self, call: Call, namespace: &Name, priority: i32) {
        self.positions.entry(call.clone()).or_insert_with(|| self.queue.push(namespace, priority, call));
    }

    /// Queues a call with the namespace and priority of the pod that it is for.
    pub fn push_for(&mut self, call: Call, pod: &Pod) {
        self.push(call, &pod.key.namespace, pod.priority());
    }

    pub fn peek(&self, open: impl Fn(&str) -> bool) -> Option<Call> {
        self.queue.peek(open).cloned()
    }

    pub fn remove(&mut self, call: &Call) {
        if let Some(position) = self.positions.remove(call) {
            self.queue.remove(&position);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Timer {
    UnconfirmedWrites,
    Bind(PodId),
    Report(PodId),
    Activate(PodId),
    /// The place that is held for the replacement of this pod is given up.
    HeldPlace(PodId),
    QueueStatus,
}
