//! PodGroups, whichever API they come from.

use super::Name;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodGroup {
    pub min_members: usize,
    /// The path of a field whose requirement berth could break with any placement.
    pub unsupported: Option<&'static str>,
    /// The path of a field whose requirement holds only as long as the gang has no more pods than its minimum.
    pub unsupported_above_min: Option<&'static str>,
    /// Volcano's `minTaskMember`: how many of the first `min_members` pods must have each role.
    pub role_minimums: Vec<(Name, usize)>,
}
