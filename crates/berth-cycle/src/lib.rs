//! Replaces or re-images the nodes of a pool, a wave at a time, within a surge and an unavailability budget.
//!
//! Start with [`StateMachine`], which decides, and [`Record`], which is its stored state. The [`Forecast`]
//! asks the scheduling engine which nodes to drain next. [`live`] carries the decisions out, and [`plan`]
//! simulates them.
//!
//! Internal to berth: this API may change in any release.

mod client;
mod forecast;
pub mod live;
pub mod machine;
mod node_group;
pub mod objects;
pub mod offer;
pub mod plan;
pub mod pod;
pub mod pool;
pub mod provider;
pub mod record;
pub mod rules;
pub mod wait;
pub mod wave;
pub mod workload;

use std::time::Duration;

use jiff::Timestamp;

pub use self::{forecast::Forecast, machine::StateMachine, record::Record, rules::Rules};

fn after(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// Joins the first few items for a message, and counts the rest.
fn some_of<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 20;
    let mut items = items.into_iter();
    let mut shown: Vec<_> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    if let rest @ 1.. = items.count() {
        shown.push(format!("and {rest} more"));
    }
    shown.join("; ")
}
