//! Requirements that berth cannot honour.

/// A pod with such a requirement waits, and is told both of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Unsupported {
    /// The field, annotation or resource that states the requirement.
    pub field: &'static str,
    /// What to write in its place.
    pub instead: &'static str,
}

impl Unsupported {
    pub const fn new(field: &'static str, instead: &'static str) -> Self {
        Self { field, instead }
    }

    /// `owner` is empty for a field of the pod itself, and otherwise like ` of PodGroup default/train`.
    pub fn message(self, owner: &str) -> String {
        format!("berth does not support {}{owner}; {}", self.field, self.instead)
    }
}
