//! The node selector and required node affinity, which is also how a pod asks for a GPU type.

use super::{Refusal, Site, Verdict, Wake};
use crate::model::Shape;

pub const MISMATCH: Refusal =
    Refusal::incurable("node(s) didn't match Pod's node affinity/selector", Wake::NODE);

pub fn check(shape: &Shape, site: &Site) -> Verdict {
    MISMATCH.unless(shape.selects(site.node()))
}
