//! A cordoned node takes only pods that tolerate the cordon.

use super::{Refusal, Site, Verdict, Wake};
use crate::model::{Effect, Name, Shape, Taint};

pub const CORDONED: Refusal = Refusal::incurable("node(s) were unschedulable", Wake::NODE);

pub static CORDON: Taint = Taint {
    key: Name::new_static("node.kubernetes.io/unschedulable"),
    value: Name::new_static(""),
    effect: Effect::NoSchedule,
};

pub fn check(shape: &Shape, site: &Site) -> Verdict {
    CORDONED.unless(!site.node().unschedulable || shape.tolerates(&CORDON))
}
