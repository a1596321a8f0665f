//! Divides an amount among sibling queues, in exact fractions: rounding could hide that an eviction is unfair.

use crate::model::Amount;

/// Larger amounts count as this much, so that no product overflows. It is 64 PiB.
const MAX_AMOUNT: Amount = 1 << 56;

#[derive(Clone, Copy, Debug)]
pub struct Fraction {
    numerator: Amount,
    denominator: Amount,
}

impl Fraction {
    pub fn whole(amount: Amount) -> Self {
        Self { numerator: amount.clamp(0, MAX_AMOUNT), denominator: 1 }
    }

    /// A whole number is within a fraction exactly if it is within this.
    pub fn floor(self) -> Amount {
        self.numerator / self.denominator
    }

    /// In lowest terms, or rounded down if those are too large to be divided again.
    fn reduced(self) -> Self {
        let (mut divisor, mut other) = (self.denominator, self.numerator);
        while other != 0 {
            (divisor, other) = (other, divisor % other);
        }
        let (numerator, denominator) = (self.numerator / divisor, self.denominator / divisor);
        if numerator < 1 << 40 && denominator < 1 << 40 {
            Self { numerator, denominator }
        } else {
            Self::whole(self.floor())
        }
    }
}

/// What one queue brings to a division.
#[derive(Clone, Copy)]
pub struct Request {
    pub quota: Amount,
    /// The most that it can use.
    pub demand: Amount,
    pub weight: Amount,
}

/// The amount to fill a queue up to, and its weight while it is filled.
type Round = fn(&Request) -> (Amount, Amount);

/// Gives each the lesser of its quota and its demand, then the rest by weight, and last what is still left to those of
/// weight 0. If the total does not cover the quotas, they shrink in proportion.
pub fn divide(total: Fraction, requests: &[Request]) -> Vec<Fraction> {
    let rounds: [Round; 3] =
        [|it| (it.quota.min(it.demand), it.quota), |it| (it.demand, it.weight), |it| (it.demand, 1)];
    let Fraction { numerator: mut left, denominator } = total.reduced();
    let mut shares = vec![Fraction::whole(0); requests.len()];
    for round in rounds {
        let unfilled = requests.iter().map(round).enumerate().filter_map(|(index, (level, weight))| {
            let lacking = level.min(total.floor() + 1) - shares[index].numerator;
            (lacking > 0 && weight > 0).then_some((index, lacking, weight.min(MAX_AMOUNT)))
        });
        let mut unfilled: Vec<_> = unfilled.collect();
        let is_short = unfilled.iter().map(|(_, lacking, _)| lacking * denominator).sum::<Amount>() > left;
        if is_short {
            unfilled.sort_unstable_by(|a, b| (a.1 * b.2).cmp(&(b.1 * a.2)));
        }
        let mut weights: Amount = unfilled.iter().map(|(_, _, weight)| weight).sum();
        for (position, &(index, lacking, weight)) in unfilled.iter().enumerate() {
            if is_short && (lacking * denominator).saturating_mul(weights) > weight * left {
                for &(index, _, weight) in &unfilled[position..] {
                    let denominator = denominator * weights;
                    let numerator =
                        shares[index].numerator.saturating_mul(denominator).saturating_add(weight * left);
                    shares[index] = Fraction { numerator, denominator };
                }
                return shares;
            }
            shares[index].numerator += lacking;
            (left, weights) = (left - lacking * denominator, weights - weight);
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(total: Fraction, requests: &[(Amount, Amount, Amount)]) -> Vec<Fraction> {
        let requests: Vec<_> =
            requests.iter().map(|&(quota, demand, weight)| Request { quota, demand, weight }).collect();
        divide(total, &requests)
    }

    fn halves(total: Amount, requests: &[(Amount, Amount, Amount)]) -> Vec<Amount> {
        shares(Fraction::whole(total), requests).iter().map(|it| 2 * it.numerator / it.denominator).collect()
    }

    #[test]
    fn what_the_quotas_leave_goes_by_weight() {
        assert_eq!(halves(100, &[(40, 100, 1), (20, 100, 3), (40, 10, 1)]), [95, 85, 20]);
    }

    #[test]
    fn what_one_queue_cannot_use_is_divided_again() {
        assert_eq!(halves(90, &[(0, 10, 1), (0, 100, 1), (0, 100, 3)]), [20, 40, 120]);
    }

    #[test]
    fn weight_zero_gets_only_what_nobody_else_wants() {
        assert_eq!(halves(10, &[(0, 10, 0), (0, 10, 1)]), [0, 20]);
        assert_eq!(halves(10, &[(0, 10, 0), (0, 10, 0), (0, 3, 1)]), [7, 7, 6]);
    }

    #[test]
    fn quotas_shrink_in_proportion_whatever_the_weights() {
        assert_eq!(halves(7, &[(5, 9, 1), (5, 9, 100)]), [7, 7]);
        assert_eq!(halves(8, &[(30, 30, 1), (10, 30, 1)]), [12, 4]);
    }

    #[test]
    fn a_fraction_is_divided_again_without_rounding() {
        let third = shares(Fraction::whole(20), &[(0, 99, 1); 3])[0];
        assert_eq!(shares(third, &[(0, 99, 9), (0, 99, 1)])[0].floor(), 6);
    }

    #[test]
    fn the_largest_quantities_do_not_overflow() {
        let huge = Amount::from(i64::MAX) * 1000;
        let divided = shares(Fraction::whole(huge), &vec![(huge, huge, u32::MAX.into()); 8192]);
        assert_eq!(divided[0].floor(), MAX_AMOUNT / 8192);
    }
}
