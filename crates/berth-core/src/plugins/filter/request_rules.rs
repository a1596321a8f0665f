//! A pod that its profile's request rules refuse goes nowhere.

use super::{ClusterEvent, Prepared, Refusal};
use crate::{model::Pod, snapshot::Snapshot};

pub fn prepare<'a>(pod: &'a Pod, _: &'a Snapshot) -> Prepared<'a> {
    let refusal = |why: &str| Refusal::because(why.trim_end_matches('.').into(), ClusterEvent::empty());
    pod.shape.refused.as_deref().map_or(Ok(None), |why| Err(refusal(why)))
}
