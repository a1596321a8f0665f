//! The work that can be done while a new leader waits for its predecessor's last binds.
//!
//! Nothing is bound or evicted meanwhile, but plans are made and nominations stored, which is most of a
//! preemption's delay. A pod that fits only keeps its room, so that the plans after it are right. When the hold
//! ends, every such pod is decided again, and every plan is checked before its evictions.

use std::collections::BTreeMap;

use crate::snapshot::{Place, PodId, Snapshot};

/// Deciding a pod twice gains nothing, so no more is decided once this many only wait to be bound.
const MAX_HELD_BACK: usize = 512;

/// The pods that are held back, each with its earlier place. `None` outside the hold.
#[derive(Default)]
pub struct StartupHold(Option<BTreeMap<PodId, Place>>);

impl StartupHold {
    pub fn begin(&mut self) {
        self.0.get_or_insert_default();
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub fn is_full(&self) -> bool {
        self.0.as_ref().is_some_and(|pods| pods.len() >= MAX_HELD_BACK)
    }

    pub fn hold_back(&mut self, id: PodId, before: Place) {
        self.0.get_or_insert_default().insert(id, before);
    }

    /// Returns the pods that were held back, each with the place to go back to. `None` outside the hold.
    pub fn end(&mut self, snapshot: &Snapshot) -> Option<Vec<(PodId, Place)>> {
        let place = |before: Place| match before {
            Place::Nominated(node) | Place::Reserved(node) if snapshot.existing_node(node).is_some() => {
                before
            }
            _ => Place::Nowhere,
        };
        Some(self.0.take()?.into_iter().map(|(id, before)| (id, place(before))).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::*;

    #[test]
    fn a_pod_goes_back_to_its_nomination_only_if_that_node_still_exists() {
        let (mut hold, mut snapshot) = (StartupHold::default(), one_node(4));
        let [here, lost] =
            ["here", "lost"].map(|name| add(&mut snapshot, pod(name, 1), Place::Assumed(NODE)));
        hold.begin();
        hold.hold_back(here, Place::Nominated(NODE));
        hold.hold_back(lost, Place::Nominated(NODE + 1));
        assert_eq!(hold.end(&snapshot), Some(vec![(here, Place::Nominated(NODE)), (lost, Place::Nowhere)]));
        assert!(!hold.is_on());
    }
}
