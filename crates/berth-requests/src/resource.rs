//! The three resources that the rules size. CPU is counted in millicores, the others in bytes.

use std::collections::BTreeMap;

use berth_core::model::Quantity;
use serde::Deserialize;

pub type Amount = i128;
pub type Amounts = BTreeMap<Resource, Amount>;

pub const MI: Amount = 1 << 20;
pub const GI: Amount = 1 << 30;
/// 1Pi. No quantity may be larger, which keeps the arithmetic far from overflow.
pub const LARGEST: Quantity = Quantity::from_millis(1000 << 50);

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "kebab-case")]
pub enum Resource {
    Cpu,
    Memory,
    EphemeralStorage,
}

impl Resource {
    pub const ALL: [Self; 3] = [Self::Cpu, Self::Memory, Self::EphemeralStorage];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::EphemeralStorage => "ephemeral-storage",
        }
    }

    pub fn amount(self, quantity: Quantity) -> Amount {
        if self == Self::Cpu { quantity.millis() } else { quantity.units() }
    }

    pub fn show(self, amount: Amount) -> String {
        if self == Self::Cpu { show_millis(amount) } else { show_bytes(amount) }
    }
}

pub fn show_millis(millis: Amount) -> String {
    if millis % 1000 == 0 { (millis / 1000).to_string() } else { format!("{millis}m") }
}

/// Formats bytes with the unit that gives the shortest exact text.
fn show_bytes(bytes: Amount) -> String {
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi"].into_iter().zip(1..).map(|(name, n)| (name, 1024i128.pow(n)));
    let decimal = ["", "k", "M", "G", "T", "P"].into_iter().zip(0..).map(|(name, n)| (name, 1000i128.pow(n)));
    let exact = binary.chain(decimal).filter(|(_, unit)| bytes % unit == 0);
    let spellings = exact.map(|(name, unit)| format!("{}{name}", bytes / unit));
    spellings.min_by_key(String::len).unwrap_or_default()
}

pub fn check_range(quantity: Quantity) -> Result<Quantity, &'static str> {
    let in_range = (Quantity::default()..=LARGEST).contains(&quantity);
    in_range.then_some(quantity).ok_or("must be between 0 and 1Pi")
}

/// Rounds up to a multiple of a positive step.
pub fn round_up(amount: Amount, step: Amount) -> Amount {
    divide_up(amount, step) * step
}

pub fn divide_up(amount: Amount, divisor: Amount) -> Amount {
    amount / divisor + Amount::from(amount % divisor > 0)
}
