//! Shares device searches between nodes. A search never reads a name, so nodes whose devices match the same requests
//! and have the same pattern of attribute values have the same answer.

use rustc_hash::FxHashMap;

use super::allocator::{Demand, MAX_STEPS, Supplies, search};
use crate::{
    snapshot::{AvailableDevice, Snapshot},
    work_budget::OutOfSteps,
};

/// A search that is this short is quicker than a look at past ones, and is not charged to the budget.
const QUICK: usize = 256;
/// What a step of a search costs, in steps of the budget.
const STEP_COST: usize = 8;
/// The total length of the signatures that are kept.
const MAX_KEPT: usize = 1 << 21;
const END: u32 = u32::MAX;

pub fn can_meet(demands: &[Demand], supplies: Supplies, snapshot: &Snapshot) -> Result<bool, OutOfSteps> {
    if let Ok(results) = search(demands, supplies, &mut { QUICK }) {
        return Ok(results.is_some());
    }
    let search_at_length = || {
        let mut steps = MAX_STEPS;
        let answer = search(demands, supplies, &mut steps).map(|results| results.is_some());
        (answer, snapshot.work_budget.spend(STEP_COST * (MAX_STEPS - steps)))
    };
    let available = supplies.now.available;
    // A search for shares or partitions reads amounts too, which few nodes have in common.
    if !demands.iter().all(|demand| demand.alternatives.iter().all(|it| it.is_plain(demand.claim, available)))
    {
        let (answer, paid) = search_at_length();
        return paid.and(answer);
    }
    let (signature, mut past) = (signature(demands, available), snapshot.devices.searches.borrow_mut());
    snapshot.work_budget.spend(signature.len())?;
    if let Some(&answer) = past.answers.get(&signature) {
        return answer;
    }
    let (answer, paid) = search_at_length();
    if past.size > MAX_KEPT {
        *past = Default::default();
    }
    past.size += signature.len();
    past.answers.insert(signature, answer);
    paid.and(answer)
}

/// All that a search reads, with claims and attribute values numbered in the order in which they first appear.
fn signature(demands: &[Demand], available: &[AvailableDevice]) -> Vec<u32> {
    let (mut signature, mut claims, mut values) = (Vec::new(), FxHashMap::default(), FxHashMap::default());
    signature.push(available.len() as u32);
    for Demand { claim, alternatives, .. } in demands {
        let next = claims.len() as u32;
        signature.extend([*claims.entry(&claim.key).or_insert(next), alternatives.len() as u32]);
        for alternative in alternatives {
            signature
                .extend([alternative.count.try_into().unwrap_or(END), alternative.candidates.len() as u32]);
            signature.extend(alternative.candidates.iter().map(|candidate| candidate.device as u32));
            let constraints = claim.constraints.iter().enumerate();
            for (index, constraint) in
                constraints.filter(|(_, it)| alternative.request.is_among(&it.requests))
            {
                signature.push(index as u32);
                for candidate in &alternative.candidates {
                    let value = available[candidate.device].device.scalar(&constraint.attribute);
                    let next = values.len();
                    signature.push(value.map_or(END, |value| *values.entry(value).or_insert(next as u32)));
                }
            }
            signature.push(END);
        }
    }
    signature
}
