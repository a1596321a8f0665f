//! What scheduling reads of `resource.k8s.io/v1`: the devices in a [`slice`], and what a [`claim`] asks of them.

mod claim;
mod extended;
mod slice;

use std::sync::Arc;

pub use self::{claim::*, extended::*, slice::*};
use crate::model::Name;

/// JSON that is copied into allocations unread, such as a driver's configuration.
pub type Opaque = Arc<serde_json::Value>;

/// The domain and the name of an attribute or a capacity.
pub type QualifiedName = (Name, Name);

/// The domain defaults to the driver.
pub fn qualify(name: &str, driver: &str) -> QualifiedName {
    let (domain, name) = name.split_once('/').unwrap_or((driver, name));
    (domain.into(), name.into())
}
