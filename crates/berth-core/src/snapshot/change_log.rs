//! Which nodes changed lately, so that a cache can redo those alone.
//!
//! A node is logged when it changes, when a resident or nominee comes, goes or changes, when a resident
//! is chosen as a victim, spared or left alone, and when its devices or its pods' claims change. So a result that reads one
//! node and its pods is valid until that node is logged.

use std::collections::VecDeque;

use super::{NodeId, Snapshot};

/// A reader that is further behind than this starts afresh.
const LENGTH: usize = 8192;

#[derive(Default)]
pub struct ChangeLog {
    recent: VecDeque<NodeId>,
    end: u64,
}

impl ChangeLog {
    pub(super) fn record(&mut self, node: NodeId) {
        if self.recent.len() == LENGTH {
            self.recent.pop_front();
        }
        self.recent.push_back(node);
        self.end += 1;
    }

    /// Makes every reader start afresh.
    pub(crate) fn record_all(&mut self) {
        self.recent.clear();
        self.end += 1;
    }

    /// The position after the latest change.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// The nodes changed from `position` on, with repeats; `None` if the log no longer goes back that far.
    pub fn since(&self, position: u64) -> Option<impl ExactSizeIterator<Item = NodeId>> {
        let missed = usize::try_from(self.end - position).ok()?;
        Some(self.recent.range(self.recent.len().checked_sub(missed)?..).copied())
    }
}

/// How far into the log a cache has read.
#[derive(Default)]
pub struct Cursor(Option<u64>);

impl Cursor {
    /// The nodes that have changed since the last call, with repeats. `None` on the first call, and if the
    /// log no longer goes back that far.
    pub fn read<'a>(
        &mut self,
        snapshot: &'a Snapshot,
    ) -> Option<impl ExactSizeIterator<Item = NodeId> + use<'a>> {
        snapshot.changes.since(self.0.replace(snapshot.changes.end())?)
    }

    /// Like [`Self::read`], without immediate repeats. Also `None` if redoing all is quicker.
    pub fn advance<'a>(&mut self, snapshot: &'a Snapshot) -> Option<impl Iterator<Item = NodeId> + use<'a>> {
        let changed = self.read(snapshot).filter(|changed| changed.len() < snapshot.node_id_limit())?;
        let mut last = None;
        Some(changed.filter(move |&id| last.replace(id) != Some(id)))
    }
}
