//! Keeps a gang out of the domains that it has been found not to fit.

use super::{ClusterEvent, Filter, FilterResult, NodeView, Refusal};
use crate::model::Label;

const RULED_OUT: Refusal =
    Refusal::unresolvable("node(s) were in a domain too small for the gang", ClusterEvent::ROOM);

pub struct Outside<'a>(pub &'a [Label]);

impl Filter for Outside<'_> {
    fn check(&self, view: &NodeView) -> FilterResult {
        RULED_OUT.unless(self.0.iter().all(|(key, value)| view.node().labels.get(key) != Some(value)))
    }
}
