//! With no arrivals and no endings, evictions stop.

use std::collections::HashMap;

use serde_json::Value;

use crate::{CheckResult, Invariant::EvictionsStop, raw};

/// A job may need several plans, since its first room can go to a higher priority.
const MAX_REPEATS: usize = 5;

/// The plans that were carried out since a job last arrived or ended. A job is known by its pods' controller, which
/// outlives them.
#[derive(Debug, Default)]
pub struct Turns(HashMap<(String, String), usize>);

impl Turns {
    /// Call it once for each job that a plan evicts pods of.
    pub fn observe(&mut self, preemptor: &Value, victim: &Value) -> CheckResult {
        let [own, other] = [preemptor, victim]
            .map(|pod| raw::text_or(&raw::controller(pod)["uid"], raw::uid(pod)).to_owned());
        let returned = self.0.get(&(other.clone(), own.clone())).copied().unwrap_or(0);
        let times = self.0.entry((own, other)).or_default();
        *times += 1;
        if (*times > 1 && returned > 0) || *times > MAX_REPEATS {
            return EvictionsStop
                .broken(preemptor, format!("evicts the job of {} yet again", raw::key(victim)));
        }
        Ok(())
    }
}
