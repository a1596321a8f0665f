//! The least that it can cost to free an amount of one resource on a node.
//!
//! A small case is solved exactly, and a large one is bounded from below. Which it is depends on sizes and
//! tiers alone, and each answer only grows with the victims' work, so a floor that is kept stays a floor.

use super::cost::{Cost, Tier, Work};

/// Victims times units, for the exact answer.
const MAX_TABLE: u64 = 4096;
/// Tiers below the top few count as free.
const TIERS: usize = 3;

/// A victim that has some of the resource.
pub struct Piece {
    pub tier: Tier,
    pub work: Work,
    /// What the preemptor loses by waiting for it.
    pub wait: Work,
    /// Above zero.
    pub frees: u64,
}

/// `None` if all the pieces together are too little. They come by tier, the lowest first.
pub fn least_cost(pieces: &mut [Piece], missing: u64) -> Option<Cost> {
    let mut freed = 0u64;
    let enough = pieces.iter().find(|piece| {
        freed = freed.saturating_add(piece.frees);
        freed >= missing
    });
    // The lowest tier that makes enough room together with those below it.
    let top = enough?.tier;
    let start = pieces.partition_point(|piece| piece.tier < top);
    let end = pieces.partition_point(|piece| piece.tier <= top);

    let unit = common_unit(&pieces[..end]);
    let units = missing.div_ceil(unit);
    let mut cost = Cost::default();
    if units.saturating_mul(end as u64) <= MAX_TABLE {
        exactly(&pieces[..end], unit, units as usize, &mut cost);
    } else {
        let from_below: u64 = pieces[..start].iter().map(|piece| piece.frees).sum();
        cost.add_work(top, by_rate(&mut pieces[start..end], missing - from_below));
    }
    cost.add_wait(pieces[start..end].iter().map(|piece| piece.wait).min()?);
    Some(cost)
}

/// A knapsack table: for each number of units, the least work by tier that frees at least so many.
fn exactly(pieces: &[Piece], unit: u64, units: usize, cost: &mut Cost) {
    let mut least = vec![[Work::MAX; TIERS]; units + 1];
    least[0] = [0; TIERS];
    let tiers = || pieces.chunk_by(|a, b| a.tier == b.tier).rev();
    for (depth, tier) in tiers().enumerate() {
        for piece in tier {
            let frees = (piece.frees / unit).min(units as u64) as usize;
            let work: [Work; TIERS] =
                std::array::from_fn(|index| if index == depth { piece.work } else { 0 });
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

/// Takes the pieces with the least work per unit, as if a part of the last one could be evicted.
fn by_rate(pieces: &mut [Piece], missing: u64) -> Work {
    let unit = u128::from(common_unit(pieces));
    let units = u128::from(missing).div_ceil(unit);
    pieces.iter_mut().for_each(|piece| piece.frees = (u128::from(piece.frees) / unit).min(units) as u64);
    let times = |work: Work, frees: u64| u128::from(work) * u128::from(frees);
    pieces.sort_unstable_by(|a, b| times(a.work, b.frees).cmp(&times(b.work, a.frees)));
    let (mut work, mut left): (Work, _) = (0, units as u64);
    for piece in pieces {
        let taken = piece.frees.min(left);
        work = work.saturating_add((times(piece.work, taken) / u128::from(piece.frees)) as Work);
        left -= taken;
    }
    work
}

/// The greatest common divisor of what they free.
fn common_unit(pieces: &[Piece]) -> u64 {
    pieces.iter().fold(0, |mut unit, piece| {
        let mut other = piece.frees;
        while unit != 0 {
            (other, unit) = (unit, other % unit);
        }
        other
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn piece(priority: i32, work: Work, frees: u64) -> Piece {
        Piece { tier: Tier { priority, extended: false }, work, wait: 0, frees }
    }

    fn cost(tiers: &[(i32, Work)]) -> Option<Cost> {
        let mut cost = Cost::default();
        tiers.iter().for_each(|&(priority, work)| cost.add_work(Tier { priority, extended: false }, work));
        Some(cost)
    }

    #[test]
    fn a_small_case_is_exact_in_each_tier() {
        let mut pieces = [piece(0, 5, 100), piece(0, 7, 100), piece(1, 30, 300), piece(1, 45, 500)];
        assert_eq!(least_cost(&mut pieces, 350), cost(&[(1, 30), (0, 5)]));
        assert_eq!(least_cost(&mut pieces, 200), cost(&[(0, 12)]));
        assert_eq!(least_cost(&mut pieces, 1001), None);
    }

    #[test]
    fn a_large_case_takes_a_part_of_the_last_victim() {
        let mut pieces = [piece(0, 9, 1), piece(1, 9000, 3000), piece(1, 3001, 3001)];
        assert_eq!(least_cost(&mut pieces, 4002), cost(&[(1, 3001 + 3000)]));
    }
}
