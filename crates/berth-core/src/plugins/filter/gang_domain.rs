//! Keeps a gang's members in the one zone or rack that is being tried for it.

use super::{ClusterEvent, Filter, FilterResult, NodeView, Refusal};
use crate::snapshot::Domain;

const ELSEWHERE: Refusal =
    Refusal::unresolvable("node(s) were outside the gang's domain", ClusterEvent::ROOM);

impl Filter for &Domain {
    fn check(&self, view: &NodeView) -> FilterResult {
        ELSEWHERE.unless(self.contains(view.state.id))
    }
}
