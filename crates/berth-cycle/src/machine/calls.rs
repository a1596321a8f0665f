//! Calls to the provider. Each is in the record before it begins, so that none is ever repeated blindly.

use jiff::Timestamp;

use super::{Machine, Turn};
use crate::{
    after,
    pool::Pool,
    record::{Begun, Call, Stage},
    rules::Mode,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub call: Call,
    /// The provider's size once the call has been made.
    pub size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Accepted,
    /// The provider has said no.
    Refused,
    /// It may have been accepted, or may be yet.
    Unknown,
}

impl Machine {
    pub fn call_ended(&mut self, ending: Ending) {
        match (ending, &mut self.record.call) {
            (Ending::Accepted, call) => *call = None,
            // It may have had some effect all the same, so it stays. But there is none to wait for.
            (Ending::Refused, Some(begun)) => begun.since = Timestamp::UNIX_EPOCH,
            _ => {}
        }
    }

    pub(super) fn choose_call(
        &mut self,
        pool: &Pool,
        drained: Option<String>,
        now: Timestamp,
        turn: &mut Turn,
    ) {
        let call = match self.record.call.clone() {
            Some(begun) => self.repeat(begun, pool, now, turn),
            None if self.is_shrinking(pool) => None,
            None => drained.map(|node| self.retire(node, pool, now)).or_else(|| self.grow(now)),
        };
        if let Some(call) = call {
            self.record.call = Some(Begun { call: call.clone(), since: now });
            turn.call = Some(Request { call, size: self.record.provider_size() });
        }
    }

    /// Hands a drained node to the provider.
    fn retire(&mut self, node: String, pool: &Pool, now: Timestamp) -> Call {
        let boot = pool.nodes.get(&node).map(|node| node.boot.clone()).unwrap_or_default();
        let stage = match self.record.mode {
            Mode::Replace => Stage::Removing { since: now },
            Mode::Reimage => Stage::Reimaging { since: now, boot },
        };
        self.record.set_stage(&node, stage);
        self.call_for(node)
    }

    fn call_for(&self, node: String) -> Call {
        if self.record.mode == Mode::Replace { Call::Remove(node) } else { Call::Reimage(node) }
    }

    /// Orders as many of the missing new nodes as the surge allows. A node counts until it has gone.
    fn grow(&mut self, now: Timestamp) -> Option<Call> {
        let record = &mut self.record;
        let allowed =
            self.rules.most_nodes(record.size).saturating_sub(record.nodes.len() + record.ordered());
        let nodes = record.size.saturating_sub(record.renewed()).min(allowed);
        // While a removal is under way, a provider might keep that node rather than start another.
        let is_removing = record.count(|stage| matches!(stage, Stage::Removing { .. })) > 0;
        (record.mode == Mode::Replace && nodes > 0 && !is_removing).then(|| {
            record.set_ordered(record.ordered() + nodes, now);
            Call::Resize
        })
    }

    /// For a call whose end nobody has seen. A size is safe to ask for twice. A second removal could shrink
    /// the pool by a node that is not drained, so it waits until the first has plainly come to nothing.
    fn repeat(
        &mut self,
        Begun { call, since }: Begun,
        pool: &Pool,
        now: Timestamp,
        turn: &mut Turn,
    ) -> Option<Call> {
        let (Call::Remove(name) | Call::Reimage(name)) = &call else { return Some(call) };
        let is_untouched = match (self.record.nodes.get(name).map(|it| &it.stage), pool.nodes.get(name)) {
            (Some(Stage::Removing { .. }), Some(_)) => true,
            (Some(Stage::Reimaging { boot, .. }), Some(node)) => node.boot == *boot,
            _ => false,
        };
        if !is_untouched {
            self.record.call = None;
            turn.waiting_for.push(format!("node {name}, whose interrupted call has taken effect"));
            return None;
        }
        // A node that is down may be on its way out, and gets as long as any removal.
        let is_ready = pool.nodes.get(name).is_some_and(|node| node.ready);
        let patience = |doubt| if is_ready { doubt } else { self.rules.node_timeout.max(doubt) };
        if let Some(due) =
            self.rules.doubt.map(|doubt| after(since, patience(doubt))).filter(|&due| now < due)
        {
            turn.waiting_for
                .push(format!("an interrupted call for node {name} to take effect, until {due:.0}"));
            return None;
        }
        self.record.nodes.get_mut(name)?.stage.since().into_iter().for_each(|since| *since = now);
        Some(call)
    }
}
