//! An instance with a node selector uses no other nodes, whatever a pod tolerates.

use super::{Refusal, Site, Verdict, Wake};
use crate::model::Shape;

pub const OUTSIDE: Refusal =
    Refusal::incurable("node(s) didn't match the scheduler's node selector", Wake::NODE);

pub fn check(_: &Shape, site: &Site) -> Verdict {
    OUTSIDE.unless(!site.node().outside_pool)
}
