//! Finds devices for a list of requests, by the rules of `k8s.io/dynamic-resource-allocation/structured/allocator.go`.
//!
//! Backtracking finds which alternative meets each request, and which value each matched attribute takes. Devices that are
//! taken whole then follow from a bipartite matching, so a node with many of one kind does not make the search try them in
//! every order. Shares and partitions depend on each other's sizes, so those are picked one by one.

use crate::{
    model::devices::{Attribute, Constraint, Request, ResourceClaim},
    snapshot::{AvailableDevice, Draw, Supply},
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
    /// It is a nominee's, and can wait for the pods that are leaving.
    pub can_wait: bool,
}

#[derive(Clone)]
pub struct Alternative<'a> {
    pub request: &'a Request,
    pub count: usize,
    /// The devices that match its selectors, the preferred first.
    pub candidates: Vec<Draw>,
}

impl Alternative<'_> {
    /// Whether any of its candidates is as good as another, so long as nobody else has it.
    pub fn is_plain(&self, claim: &ResourceClaim, available: &[AvailableDevice]) -> bool {
        let mut devices = self.candidates.iter().map(|draw| available[draw.device].device);
        !self.request.admin_access
            && claim.constraints.iter().all(|constraint| !constraint.is_distinct)
            && devices.all(|device| !device.is_shareable && device.counters.is_empty())
    }
}

/// What the demands are met from.
#[derive(Clone, Copy)]
pub struct Supplies<'a> {
    /// For those that cannot wait.
    pub now: &'a Supply<'a>,
    /// For all of them together, once the pods that are leaving have gone.
    pub later: &'a Supply<'a>,
}

impl<'a> From<&'a Supply<'a>> for Supplies<'a> {
    fn from(supply: &'a Supply<'a>) -> Self {
        Self { now: supply, later: supply }
    }
}

/// The subrequest and the devices that meet one demand.
pub struct DeviceResult<'a> {
    pub claim: &'a ResourceClaim,
    pub request: &'a Request,
    pub draws: Vec<Draw>,
}

/// A result for each demand, if they can all be met. It counts `steps` down.
pub fn search<'a>(
    demands: &[Demand<'a>],
    supplies: Supplies,
    steps: &mut usize,
) -> Result<Option<Vec<DeviceResult<'a>>>, OutOfSteps> {
    let available = supplies.now.available;
    let least = |demand: &Demand| {
        let whole = demand
            .alternatives
            .iter()
            .map(|it| if it.is_plain(demand.claim, available) { it.count } else { 0 });
        whole.min().unwrap_or(0)
    };
    if demands.iter().map(least).fold(0, usize::saturating_add) > available.len() {
        return Ok(None);
    }
    let mut search = DeviceSearch { supplies, chosen: Vec::new(), values: Vec::new(), steps: *steps };
    let owners = search.meet(demands, &vec![None; available.len()]);
    *steps = search.steps;
    let Some(owners) = owners? else { return Ok(None) };
    let results =
        search.chosen.into_iter().enumerate().map(|(index, Choice { claim, request, mut picked, .. })| {
            if picked.is_empty() {
                let matched = (0..available.len()).filter(|&device| owners[device] == Some(index));
                picked.extend(matched.map(|device| Draw { device, consumed: Vec::new() }));
            }
            DeviceResult { claim, request, draws: picked }
        });
    Ok(Some(results.collect()))
}

/// For each available device, the index of the choice that has all of it.
type Owners = Vec<Option<usize>>;

/// A value for each constraint, and the candidates that have those values.
type Group<'a, 'd> = (Vec<&'a Attribute>, Vec<&'d Draw>);

/// The alternative that is chosen for one demand.
struct Choice<'a> {
    claim: &'a ResourceClaim,
    request: &'a Request,
    can_wait: bool,
    count: usize,
    /// The devices that the matching may give it.
    matchable: Vec<usize>,
    /// Empty if it is left to the matching.
    picked: Vec<Draw>,
}

struct DeviceSearch<'a, 's> {
    supplies: Supplies<'s>,
    chosen: Vec<Choice<'a>>,
    /// The value that each `matchAttribute` has taken so far.
    values: Vec<(&'a Constraint, &'s Attribute)>,
    steps: usize,
}

impl<'a, 's> DeviceSearch<'a, 's> {
    /// Meets the first demand in each possible way, until one lets the rest be met too.
    fn meet(&mut self, demands: &[Demand<'a>], owners: &Owners) -> Result<Option<Owners>, OutOfSteps> {
        let Some((&Demand { claim, ref alternatives, can_wait }, rest)) = demands.split_first() else {
            return Ok(Some(owners.clone()));
        };
        let of_claim: usize =
            self.chosen.iter().filter(|other| other.claim.key == claim.key).map(|it| it.count).sum();
        for alternative @ &Alternative { request, count, .. } in alternatives {
            if count.saturating_add(of_claim) > ResourceClaim::MAX_DEVICES {
                continue;
            }
            if self.chosen.iter().map(|other| other.count).sum::<usize>() + count > MAX_DEVICES {
                return Err(OutOfSteps);
            }
            let is_plain = alternative.is_plain(claim, self.supplies.now.available);
            let constraints: Vec<_> = claim
                .constraints
                .iter()
                .filter(|it| !it.is_distinct && request.is_among(&it.requests))
                .collect();
            for (values, candidates) in self.groups(&constraints, &alternative.candidates)? {
                let known = self.values.len();
                self.values.extend(constraints.iter().copied().zip(values));
                let matchable = candidates.iter().filter(|_| is_plain).map(|draw| draw.device).collect();
                self.chosen.push(Choice { claim, request, can_wait, count, matchable, picked: Vec::new() });
                let found = if is_plain {
                    self.match_last(count, rest, owners)
                } else {
                    self.pick(&candidates, rest, owners)
                };
                if let Some(owners) = found? {
                    return Ok(Some(owners));
                }
                self.chosen.pop();
                self.values.truncate(known);
            }
        }
        Ok(None)
    }

    /// The candidates that the constraints still allow, grouped by their values for them.
    fn groups<'d>(
        &mut self,
        constraints: &[&Constraint],
        candidates: &'d [Draw],
    ) -> Result<Vec<Group<'s, 'd>>, OutOfSteps> {
        let mut groups: Vec<Group> = Vec::new();
        for candidate in candidates {
            self.step()?;
            let value = |constraint: &&Constraint| {
                let value = self.value(candidate, constraint)?;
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

    fn value(&self, draw: &Draw, constraint: &Constraint) -> Option<&'s Attribute> {
        self.supplies.now.available[draw.device].device.scalar(&constraint.attribute)
    }

    /// Tries each set of the candidates that would complete the last choice.
    fn pick(
        &mut self,
        candidates: &[&Draw],
        rest: &[Demand<'a>],
        owners: &Owners,
    ) -> Result<Option<Owners>, OutOfSteps> {
        let (last, available) = (self.chosen.len() - 1, self.supplies.now.available);
        let Choice { request, count, picked, matchable, .. } = &mut self.chosen[last];
        let lacking = *count - picked.len();
        if lacking == 0 {
            let whole = picked
                .iter()
                .map(|draw| draw.device)
                .filter(|&it| !request.admin_access && !available[it].device.is_shareable);
            *matchable = whole.collect();
            let whole = matchable.len();
            return self.match_last(whole, rest, owners);
        }
        for (position, &candidate) in
            candidates.iter().enumerate().take((candidates.len() + 1).saturating_sub(lacking))
        {
            self.step()?;
            if self.has_enough_for(candidate) && self.is_distinct(candidate) {
                self.chosen[last].picked.push(candidate.clone());
                if let Some(owners) = self.pick(&candidates[position + 1..], rest, owners)? {
                    return Ok(Some(owners));
                }
                self.chosen[last].picked.pop();
            }
        }
        Ok(None)
    }

    fn has_enough_for(&self, draw: &Draw) -> bool {
        let earlier = |with_waiting: bool| {
            let choices = self
                .chosen
                .iter()
                .filter(move |it| !it.request.admin_access && (with_waiting || !it.can_wait));
            choices.flat_map(|choice| &choice.picked)
        };
        self.chosen.last().is_some_and(|last| {
            last.request.admin_access
                || (self.supplies.later.admits(draw, earlier(true))
                    && (last.can_wait || self.supplies.now.admits(draw, earlier(false))))
        })
    }

    /// Whether the device keeps each `distinctAttribute` of the last choice's claim.
    fn is_distinct(&self, draw: &Draw) -> bool {
        let Some(Choice { claim, request, .. }) = self.chosen.last() else { return true };
        claim.constraints.iter().filter(|it| it.is_distinct && request.is_among(&it.requests)).all(
            |constraint| {
                let covered = self
                    .chosen
                    .iter()
                    .filter(|it| it.claim.key == claim.key && it.request.is_among(&constraint.requests));
                let (value, mut others) =
                    (self.value(draw, constraint), covered.flat_map(|choice| &choice.picked));
                value.is_some() && others.all(|other| self.value(other, constraint) != value)
            },
        )
    }

    /// Matches so many devices to the last choice, and goes on to the `rest`.
    fn match_last(
        &mut self,
        count: usize,
        rest: &[Demand<'a>],
        owners: &Owners,
    ) -> Result<Option<Owners>, OutOfSteps> {
        let mut owners = owners.clone();
        for _ in 0..count {
            if !self.add_device(self.chosen.len() - 1, &mut owners, &mut vec![false; self.chosen.len()])? {
                return Ok(None);
            }
        }
        self.meet(rest, &owners)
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
        let candidates = &self.chosen[choice].matchable;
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
