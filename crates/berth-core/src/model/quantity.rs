//! Kubernetes quantities, parsed with integers alone.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, de};

use super::{Amount, MEMORY, format_amount};

/// A quantity in thousandths, rounded up as the API server rounds it, and capped at 2^63-1 units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(Amount);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity such as 2, 500m, 1.5Gi or 4G")]
pub struct QuantityError(String);

const MAX_MILLIS: u128 = i64::MAX as u128 * 1000;

impl Quantity {
    pub const fn from_millis(millis: Amount) -> Self {
        Self(millis)
    }

    pub const fn millis(self) -> Amount {
        self.0
    }

    /// Whole units, rounded up.
    pub const fn units(self) -> Amount {
        (self.0 + 999).div_euclid(1000)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 % 1000 == 0 {
            f.write_str(&format_amount(MEMORY, self.0 / 1000))
        } else {
            write!(f, "{}m", self.0)
        }
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        parse(text.trim()).ok_or_else(|| QuantityError(text.chars().take(40).collect()))
    }
}

fn parse(text: &str) -> Option<Quantity> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (digits, shift) = significand(number)?;
    let (power_of_two, power_of_ten) = scale(suffix)?;

    let value = digits << power_of_two;
    let exponent = shift + power_of_ten + 3;
    let factor = u32::try_from(exponent.abs()).ok().and_then(|power| 10u128.checked_pow(power));
    let factor = factor.unwrap_or(u128::MAX);
    let millis = if exponent < 0 { value.div_ceil(factor) } else { value.saturating_mul(factor) };
    let millis = Amount::try_from(millis.min(MAX_MILLIS)).ok()?;
    Some(Quantity(if text.starts_with('-') { -millis } else { millis }))
}

/// A decimal as digits times a power of ten. Digits past the twentieth only round up.
fn significand(number: &str) -> Option<(u128, i64)> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let (mut digits, mut shift, mut inexact) = (0u128, -i64::try_from(fraction.len()).ok()?, false);
    for character in whole.chars().chain(fraction.chars()) {
        let digit = character.to_digit(10)?;
        if digits < 10u128.pow(19) {
            digits = digits * 10 + u128::from(digit);
        } else {
            shift += 1;
            inexact |= digit != 0;
        }
    }
    Some((digits + u128::from(inexact), shift))
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(u32, i64)> {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let binary = BINARY.into_iter().zip(1..).map(|(name, step)| (name, (10 * step, 0)));
    let decimal = DECIMAL.into_iter().zip(-3..).map(|(name, step)| (name, (0, 3 * step)));
    match binary.chain(decimal).find(|(name, _)| *name == suffix) {
        Some((_, powers)) => Some(powers),
        None => Some((0, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into())),
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StringOrNumber)
    }
}

struct StringOrNumber;

impl de::Visitor<'_> for StringOrNumber {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    // A float prints as the shortest decimal that reads back the same, which is what was written.
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(text: &str) -> Amount {
        text.parse::<Quantity>().unwrap().millis()
    }

    #[test]
    fn reads_every_notation_exactly() {
        let cases = [
            ("2", 2000),
            ("+.5", 500),
            ("5.", 5000),
            ("-100m", -100),
            ("1.5Gi", 1_610_612_736_000),
            ("1k", 1_000_000),
            ("1E3", 1_000_000),
            ("12e-1", 1200),
            ("1E", 10i128.pow(21)),
            ("9007199254740993", 9_007_199_254_740_993_000),
            ("0e999", 0),
        ];
        for (text, expected) in cases {
            assert_eq!(millis(text), expected, "{text}");
        }
    }

    #[test]
    fn rounds_up() {
        assert_eq!(millis("1n"), 1);
        assert_eq!(millis("1e-900"), 1);
        assert_eq!(millis("1.00000000000000000000000000000000000000000001"), 1001);
        assert_eq!(Quantity::from_millis(1001).units(), 2);
    }

    #[test]
    fn saturates() {
        for text in ["9Ei", "1e900", "99999999999999999999999999999999999999999999Ei"] {
            assert_eq!(millis(text), Amount::from(i64::MAX) * 1000, "{text}");
        }
    }

    #[test]
    fn refuses_what_kubernetes_refuses() {
        for text in ["", ".", "1K", "1GB", "1 Gi", "1.2.3", "Gi", "1e", "--1", "1é", "NaN"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
