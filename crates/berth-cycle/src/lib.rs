//! Replaces or re-images the nodes of a pool, a wave at a time, within a surge and an unavailability budget.
//!
//! Start with [`Machine`], which decides, and [`Record`], which is all that it remembers. The [`Forecast`]
//! asks the scheduling engine which nodes should go next. [`live`] carries the decisions out, and
//! [`plan`] plays them on a virtual cluster.
//!
//! Internal to berth: this API may change in any release.

mod forecast;
pub mod live;
pub mod machine;
pub mod plan;
pub mod pool;
pub mod provider;
pub mod record;
pub mod rules;
pub mod wave;

use std::time::Duration;

use jiff::Timestamp;

pub use self::{forecast::Forecast, machine::Machine, record::Record, rules::Rules};

fn after(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// The first few, for a message.
fn some_of<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 20;
    let mut items = items.into_iter();
    let mut shown: Vec<_> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    shown.extend(Some(items.count()).filter(|&rest| rest > 0).map(|rest| format!("and {rest} more")));
    shown.join("; ")
}
