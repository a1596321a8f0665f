//! Finds devices for a list of requests, by the rules of `k8s.io/dynamic-resource-allocation/structured/allocator.go`.
//!
//! Only two things are found by backtracking: which alternative meets each request, and which value
//! each matched attribute takes. The devices then follow from a bipartite matching, so a node with
//! many devices of one kind does not make the search try them in every order.

use crate::{
    model::devices::{Attribute, Constraint, Request, ResourceClaim},
    snapshot::AvailableDevice,
    work_budget::OutOfSteps,
};

/// The limit of one search.
pub const MAX_STEPS: usize = 100_000;
/// The search recurses once for each request, and once for each device that it moves.
const MAX_DEVICES: usize = 512;

/// One request of one claim.
#[derive(Clone)]
pub struct Demand<'a> {
    pub claim: &'a ResourceClaim,
    pub alternatives: Vec<Alternative<'a>>,
}

#[derive(Clone)]
pub struct Alternative<'a> {
    pub request: &'a Request,
    pub count: usize,
    /// The devices that match its selectors, as indexes into the node's available devices.
    pub candidates: Vec<usize>,
}

/// The subrequest and the devices that meet one demand.
pub struct DeviceResult<'a> {
    pub claim: &'a ResourceClaim,
    pub request: &'a Request,
    pub available: Vec<usize>,
}

/// A result for each demand, if they can all be met. It counts `steps` down.
pub fn search<'a>(
    demands: &[Demand<'a>],
    available: &'a [AvailableDevice],
    steps: &mut usize,
) -> Result<Option<Vec<DeviceResult<'a>>>, OutOfSteps> {
    let least = |demand: &Demand| demand.alternatives.iter().map(|it| it.count).min().unwrap_or(0);
    if demands.iter().map(least).fold(0, usize::saturating_add) > available.len() {
        return Ok(None);
    }
    let mut search = DeviceSearch { available, chosen: Vec::new(), values: Vec::new(), steps: *steps };
    let owners = search.meet(demands, &vec![None; available.len()]);
    *steps = search.steps;
    let Some(owners) = owners? else { return Ok(None) };
    let results = search.chosen.iter().enumerate().map(|(index, (claim, alternative))| DeviceResult {
        claim,
        request: alternative.request,
        available: (0..available.len()).filter(|&candidate| owners[candidate] == Some(index)).collect(),
    });
    Ok(Some(results.collect()))
}

/// For each available device, the index of the chosen alternative that has it.
type Owners = Vec<Option<usize>>;

/// A value for each constraint, and the devices that have those values.
type Group<'a> = (Vec<&'a Attribute>, Vec<usize>);

struct DeviceSearch<'a> {
    available: &'a [AvailableDevice<'a>],
    /// The alternative chosen for each demand so far, with only the candidates that agree with `values`.
    chosen: Vec<(&'a ResourceClaim, Alternative<'a>)>,
    /// The value that each constraint has taken so far.
    values: Vec<(&'a Constraint, &'a Attribute)>,
    steps: usize,
}

impl<'a> DeviceSearch<'a> {
    /// Meets the first demand in each possible way, until one lets the rest be met too.
    fn meet(&mut self, demands: &[Demand<'a>], owners: &Owners) -> Result<Option<Owners>, OutOfSteps> {
        let Some((&Demand { claim, ref alternatives }, rest)) = demands.split_first() else {
            return Ok(Some(owners.clone()));
        };
        for alternative in alternatives {
            let constraints = claim.constraints.iter();
            let constraints: Vec<_> =
                constraints.filter(|c| alternative.request.is_among(&c.requests)).collect();
            for (values, candidates) in self.groups(&constraints, &alternative.candidates)? {
                let known = self.values.len();
                self.values.extend(constraints.iter().copied().zip(values));
                self.chosen.push((claim, Alternative { candidates, ..*alternative }));
                if let Some(owners) = self.serve_last(owners)?
                    && let Some(owners) = self.meet(rest, &owners)?
                {
                    return Ok(Some(owners));
                }
                self.chosen.pop();
                self.values.truncate(known);
            }
        }
        Ok(None)
    }

    /// The candidates that the constraints still allow, grouped by their values for them.
    fn groups(
        &mut self,
        constraints: &[&Constraint],
        candidates: &[usize],
    ) -> Result<Vec<Group<'a>>, OutOfSteps> {
        let mut groups: Vec<Group> = Vec::new();
        for &candidate in candidates {
            self.step()?;
            let value = |constraint: &&Constraint| {
                let value = self.available[candidate].device.attributes.get(&constraint.attribute)?;
                // Compared by address, because equal constraints of two claims are independent.
                let settled = self.values.iter().find(|(other, _)| std::ptr::eq(*other, *constraint));
                settled.is_none_or(|(_, settled)| *settled == value).then_some(value)
            };
            let Some(values) = constraints.iter().map(value).collect::<Option<Vec<_>>>() else { continue };
            match groups.iter_mut().find(|(other, _)| *other == values) {
                Some((_, group)) => group.push(candidate),
                None => groups.push((values, vec![candidate])),
            }
        }
        Ok(groups)
    }

    /// Matches devices to the alternative that was chosen last.
    fn serve_last(&mut self, owners: &Owners) -> Result<Option<Owners>, OutOfSteps> {
        let Some(&(claim, Alternative { count, .. })) = self.chosen.last() else { return Ok(None) };
        let of_claim = self.chosen.iter().filter(|(other, _)| other.key == claim.key);
        if of_claim.fold(0, |sum, (_, chosen)| chosen.count.saturating_add(sum)) > ResourceClaim::MAX_DEVICES
        {
            return Ok(None);
        }
        if owners.iter().flatten().count() + count > MAX_DEVICES {
            return Err(OutOfSteps);
        }
        let mut owners = owners.clone();
        for _ in 0..count {
            if !self.add_device(self.chosen.len() - 1, &mut owners, &mut vec![false; self.chosen.len()])? {
                return Ok(None);
            }
        }
        Ok(Some(owners))
    }

    /// Finds an augmenting path: a free device for the choice, or one whose owner can move to another.
    fn add_device(
        &mut self,
        choice: usize,
        owners: &mut Owners,
        visited: &mut [bool],
    ) -> Result<bool, OutOfSteps> {
        self.step()?;
        visited[choice] = true;
        let candidates = &self.chosen[choice].1.candidates;
        if let Some(&free) = candidates.iter().find(|&&candidate| owners[candidate].is_none()) {
            owners[free] = Some(choice);
            return Ok(true);
        }
        for candidate in candidates.clone() {
            if let Some(owner) = owners[candidate].filter(|&owner| !visited[owner])
                && self.add_device(owner, owners, visited)?
            {
                owners[candidate] = Some(choice);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn step(&mut self) -> Result<(), OutOfSteps> {
        self.steps = self.steps.checked_sub(1).ok_or(OutOfSteps)?;
        Ok(())
    }
}
