//! Every `NoSchedule` and `NoExecute` taint needs a toleration.

use super::{Refusal, Site, Verdict, Wake};
use crate::model::Shape;

pub const TAINTED: Refusal = Refusal::incurable("node(s) had untolerated taint(s)", Wake::NODE);

pub fn check(shape: &Shape, site: &Site) -> Verdict {
    TAINTED.unless(shape.tolerates_hard_taints(site.node()))
}
