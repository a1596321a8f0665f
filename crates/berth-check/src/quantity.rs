//! Quantities as whole billionths, which is the finest that Kubernetes keeps.

use serde_json::Value;

pub const UNIT: i128 = 1_000_000_000;

/// Parses a quantity. `None` if it is invalid or overflows.
pub fn nanos(quantity: &Value) -> Option<i128> {
    let text = quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned);
    let end = text.find(|c: char| !c.is_ascii_digit() && !"+-.".contains(c)).unwrap_or(text.len());
    let (number, suffix) = text.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;

    let power = |units: &[&str]| units.iter().position(|unit| *unit == suffix).map(|index| index as i32);
    let (twos, tens) = if let Some(power) = power(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * power, 0)
    } else if let Some(power) = power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * power - 9)
    } else {
        (0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)
    };
    let scaled = digits.checked_mul(1 << twos)?;
    let tens = tens.checked_add(9)?.checked_sub(fraction.len().try_into().ok()?)?;
    let factor = 10_i128.checked_pow(tens.unsigned_abs())?;
    if tens >= 0 { scaled.checked_mul(factor) } else { Some(divide_up(scaled, factor)) }
}

/// Converts to the units that a scheduler counts, rounding up: millicores of CPU, and whole units of the rest.
pub fn count(resource: &str, nanos: i128) -> i128 {
    divide_up(nanos, if resource == "cpu" { UNIT / 1000 } else { UNIT })
}

fn divide_up(dividend: i128, divisor: i128) -> i128 {
    dividend / divisor + i128::from(dividend % divisor > 0)
}
