//! PodGroups, whichever API they come from.

use super::{Name, Unsupported};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodGroup {
    pub min_members: usize,
    /// `disruptionMode: all`: its members are evicted together or not at all.
    pub is_evicted_whole: bool,
    /// berth goes by each pod's own priority and preemption policy, so these must agree with the group's.
    pub priority: Option<i32>,
    pub never_preempts: bool,
    /// Its spec has changed since it was created, so the minimum may have been raised.
    pub was_edited: bool,
    /// A requirement that berth could break with any placement.
    pub unsupported: Option<Unsupported>,
    /// A requirement that holds only as long as the gang has no more pods than its minimum.
    pub unsupported_above_min: Option<Unsupported>,
    /// Volcano's `minTaskMember`: how many of the first `min_members` pods must have each role.
    pub role_minimums: Vec<(Name, usize)>,
}
