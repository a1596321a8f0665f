//! What a simulation tells its caller: log entries for reports, and a closer view for tests.

use std::{any::Any, sync::Arc};

use berth_core::{EngineEvent, Outcome, Write, snapshot::Snapshot};
use jiff::Timestamp;
use serde_json::Value;

use super::store::WatchEvent;

/// Something that has happened in the simulation.
#[derive(Clone, Debug)]
pub enum Entry {
    Engine(EngineEvent),
    /// A pod has left its node.
    Left(Arc<Value>),
    /// A pod has gone because its node was lost.
    Lost(Arc<Value>),
    /// A controller or an applied change has added a pod. `replaces` is the key of its predecessor.
    Created {
        pod: Arc<Value>,
        replaces: Option<String>,
    },
    /// A controller has deleted a pod.
    Retired {
        pod: Arc<Value>,
        why: &'static str,
    },
    /// A pod and its predecessors were evicted so often that the simulation has stopped replacing it.
    /// This is an error: what follows is not what a real cluster would do.
    EvictionLoop {
        pod: Arc<Value>,
        evictions: u32,
    },
}

/// Takes each [`Entry`] as it happens.
pub type Sink = Box<dyn FnMut(Timestamp, Entry) + Send>;

/// Sees all that goes into the engine and comes out of it.
pub trait Observer: Any + Send {
    fn observe(&mut self, observation: Observation, snapshot: &Snapshot, now: Timestamp);
}

pub enum Observation<'a> {
    Delivered(&'a WatchEvent),
    /// The watch of this kind has expired, and every object of the kind is about to be delivered again.
    Relisting(&'a str),
    /// The API server has applied a write.
    Landed(&'a Write),
    Answered(&'a Write, &'a Outcome),
    Restarted,
    /// The engine is about to be stepped or polled.
    Polling,
    /// All that the engine has produced since `Polling`.
    Polled(&'a [EngineEvent], Vec<&'a Write>),
}
