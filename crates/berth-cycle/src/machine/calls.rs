//! Calls to the provider. Each is in the record before it begins, so that a resumed cycle knows of it.

use jiff::Timestamp;

use super::{Actions, StateMachine};
use crate::{
    after,
    pool::Pool,
    record::{Call, PendingCall, Stage},
    rules::Mode,
    wait::Wait,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub call: Call,
    /// The provider's size once the call has been made.
    pub size: usize,
    /// The zone of the nodes to add, or of the node that the call names. Empty if it has none.
    pub zone: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallOutcome {
    Accepted,
    /// The provider has refused the call.
    Refused,
    /// The call may have been accepted, or may still be.
    Unknown,
}

impl StateMachine {
    pub fn call_ended(&mut self, outcome: CallOutcome) {
        match (outcome, &mut self.record.call) {
            (CallOutcome::Accepted, call) => *call = None,
            // A refused call may have had some effect, so it stays in the record. It can be repeated at once.
            (CallOutcome::Refused, Some(pending)) => pending.since = Timestamp::UNIX_EPOCH,
            _ => {}
        }
    }

    pub(super) fn choose_call(
        &mut self,
        pool: &Pool,
        drained: Option<String>,
        now: Timestamp,
        actions: &mut Actions,
    ) {
        let call = match self.record.call.clone() {
            Some(pending) => self.repeat(pending, pool, now, actions),
            None if self.is_shrinking(pool) => None,
            None => drained.map(|node| self.retire(node, pool, now)).or_else(|| self.grow(pool, now)),
        };
        if let Some(call) = call {
            self.record.call = Some(PendingCall { call: call.clone(), since: now });
            let zone = match &call {
                Call::Resize => self.record.ordered_zones.last(),
                Call::Remove(name) | Call::Reimage(name) => pool.nodes.get(name).map(|node| &node.zone),
            };
            let zone = zone.cloned().unwrap_or_default();
            actions.call = Some(Request { call, size: self.record.provider_size(), zone });
        }
    }

    /// Hands a drained node to the provider.
    fn retire(&mut self, node: String, pool: &Pool, now: Timestamp) -> Call {
        let boot = pool.nodes.get(&node).map(|node| node.boot.clone()).unwrap_or_default();
        let (stage, call) = match self.record.mode {
            Mode::Replace => (Stage::Removing { since: now }, Call::Remove(node.clone())),
            Mode::Reimage => (Stage::Reimaging { since: now, boot }, Call::Reimage(node.clone())),
        };
        self.record.set_stage(&node, stage);
        call
    }

    /// Orders the missing new nodes that the surge allows, one zone at a time. A node counts until it has gone.
    fn grow(&mut self, pool: &Pool, now: Timestamp) -> Option<Call> {
        let record = &self.record;
        let allowed =
            self.rules.most_nodes(record.size).saturating_sub(record.nodes.len() + record.ordered());
        let nodes = record.size.saturating_sub(record.renewed()).min(allowed);
        // While a removal is under way, a provider might keep that node rather than start another.
        let is_removing = record.count(|stage| matches!(stage, Stage::Removing { .. })) > 0;
        if nodes == 0 || is_removing || record.mode == Mode::Reimage {
            return None;
        }
        let (zone, nodes) = self.next_zone(nodes, pool);
        let record = &mut self.record;
        // A size below the one that the provider may still have would make it end a node of its own choice.
        let nodes = nodes.max(std::mem::take(&mut record.lost));
        record.set_ordered(record.ordered() + nodes, now);
        record.ordered_zones.extend(std::iter::repeat_n(zone, nodes));
        Some(Call::Resize)
    }

    /// Repeats a call whose outcome is unknown. A resize is safe to repeat. A second removal could shrink the
    /// pool by a node that is not drained, so it waits until the first has clearly had no effect.
    fn repeat(
        &mut self,
        PendingCall { call, since }: PendingCall,
        pool: &Pool,
        now: Timestamp,
        actions: &mut Actions,
    ) -> Option<Call> {
        let (Call::Remove(name) | Call::Reimage(name)) = &call else { return Some(call) };
        let is_untouched = match (self.record.nodes.get(name).map(|it| &it.stage), pool.nodes.get(name)) {
            (Some(Stage::Removing { .. }), Some(_)) => true,
            (Some(Stage::Reimaging { boot, .. }), Some(node)) => node.boot == *boot,
            _ => false,
        };
        if !is_untouched {
            self.record.call = None;
            actions.waiting_for.push(Wait::CallInEffect(name.clone()));
            return None;
        }
        if let Some(delay) = self.rules.repeat_delay {
            // A node that is not Ready may be shutting down, so it gets as long as any removal.
            let is_ready = pool.nodes.get(name).is_some_and(|node| node.ready);
            let until = after(since, if is_ready { delay } else { delay.max(self.rules.node_timeout) });
            if now < until {
                actions.waiting_for.push(Wait::InterruptedCall { node: name.clone(), until });
                return None;
            }
        }
        // The operator may have put the node back into service since the first call.
        if pool.nodes.get(name).is_some_and(|node| !node.cordoned || !node.pods.is_empty()) {
            self.record.call = None;
            self.record.set_stage(name, Stage::Draining { since: now, remote_pods: Vec::new() });
            actions.waiting_for.push(Wait::Drain(name.clone()));
            return None;
        }
        *self.record.nodes.get_mut(name)?.stage.since()? = now;
        Some(call)
    }
}
