//! The least that it can cost to free an amount of one resource on a node.
//!
//! A small case is solved exactly, and a large one is bounded from below. Which it is depends on sizes and
//! tiers alone, and each answer only grows with the victims' work, so a cached bound stays valid.

use super::cost::{Cost, Tier, Work};

/// Victims times units, for the exact answer.
const MAX_TABLE: u64 = 4096;
/// Tiers below the top few count as free.
const TIERS: usize = 3;

/// A victim that has some of the resource.
pub struct Item {
    pub tier: Tier,
    pub work: Work,
    /// What the preemptor loses by waiting for it.
    pub wait: Work,
    /// Above zero.
    pub frees: u64,
}

/// `None` if all the items together free too little. They must be sorted by tier, the lowest first.
pub fn least_cost(items: &mut [Item], missing: u64) -> Option<Cost> {
    let mut freed = 0u64;
    let enough = items.iter().find(|item| {
        freed = freed.saturating_add(item.frees);
        freed >= missing
    });
    // The lowest tier that makes enough room together with those below it.
    let top = enough?.tier;
    let start = items.partition_point(|item| item.tier < top);
    let end = items.partition_point(|item| item.tier <= top);

    let unit = common_unit(&items[..end]);
    let units = missing.div_ceil(unit);
    let mut cost = Cost::default();
    if units.saturating_mul(end as u64) <= MAX_TABLE {
        exactly(&items[..end], unit, units as usize, &mut cost);
    } else {
        let from_below: u64 = items[..start].iter().map(|item| item.frees).sum();
        cost.add_work(top, by_rate(&mut items[start..end], missing - from_below));
    }
    cost.add_wait(items[start..end].iter().map(|item| item.wait).min()?);
    Some(cost)
}

/// A knapsack table: for each number of units, the least work by tier that frees at least so many.
fn exactly(items: &[Item], unit: u64, units: usize, cost: &mut Cost) {
    let mut least = vec![[Work::MAX; TIERS]; units + 1];
    least[0] = [0; TIERS];
    let tiers = || items.chunk_by(|a, b| a.tier == b.tier).rev();
    for (depth, tier) in tiers().enumerate() {
        for item in tier {
            let frees = (item.frees / unit).min(units as u64) as usize;
            let work: [Work; TIERS] = std::array::from_fn(|index| if index == depth { item.work } else { 0 });
            for wanted in (1..=units).rev() {
                let rest = least[wanted.saturating_sub(frees)];
                let with = std::array::from_fn(|index| rest[index].saturating_add(work[index]));
                least[wanted] = least[wanted].min(with);
            }
        }
    }
    for (tier, work) in tiers().zip(least[units]).filter(|(_, work)| *work > 0) {
        cost.add_work(tier[0].tier, work);
    }
}

/// Takes the items with the least work per unit, as if a part of the last one could be evicted.
fn by_rate(items: &mut [Item], missing: u64) -> Work {
    let unit = u128::from(common_unit(items));
    let units = u128::from(missing).div_ceil(unit);
    items.iter_mut().for_each(|item| item.frees = (u128::from(item.frees) / unit).min(units) as u64);
    let times = |work: Work, frees: u64| u128::from(work) * u128::from(frees);
    items.sort_unstable_by(|a, b| times(a.work, b.frees).cmp(&times(b.work, a.frees)));
    let (mut work, mut left): (Work, _) = (0, units as u64);
    for item in items {
        let taken = item.frees.min(left);
        work = work.saturating_add((times(item.work, taken) / u128::from(item.frees)) as Work);
        left -= taken;
    }
    work
}

/// The greatest common divisor of what they free.
fn common_unit(items: &[Item]) -> u64 {
    items.iter().fold(0, |mut unit, item| {
        let mut other = item.frees;
        while unit != 0 {
            (other, unit) = (unit, other % unit);
        }
        other
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Ground;

    fn item(priority: i32, work: Work, frees: u64) -> Item {
        Item {
            tier: Tier { ground: Ground::Priority, level: priority, extended: false, is_needed: true },
            work,
            wait: 0,
            frees,
        }
    }

    fn cost(tiers: &[(i32, Work)]) -> Option<Cost> {
        let mut cost = Cost::default();
        tiers.iter().for_each(|&(priority, work)| {
            cost.add_work(
                Tier { ground: Ground::Priority, level: priority, extended: false, is_needed: true },
                work,
            )
        });
        Some(cost)
    }

    #[test]
    fn a_small_case_is_exact_in_each_tier() {
        let mut items = [item(0, 5, 100), item(0, 7, 100), item(1, 30, 300), item(1, 45, 500)];
        assert_eq!(least_cost(&mut items, 350), cost(&[(1, 30), (0, 5)]));
        assert_eq!(least_cost(&mut items, 200), cost(&[(0, 12)]));
        assert_eq!(least_cost(&mut items, 1001), None);
    }

    #[test]
    fn a_large_case_takes_a_part_of_the_last_victim() {
        let mut items = [item(0, 9, 1), item(1, 9000, 3000), item(1, 3001, 3001)];
        assert_eq!(least_cost(&mut items, 4002), cost(&[(1, 3001 + 3000)]));
    }
}
