//! Seeded choices. A choice that falls out is `null`, which the API server reads as an absent field.

use std::{cell::RefCell, ops::RangeInclusive};

use rand::{Rng, SeedableRng, rngs::SmallRng};
use serde::Serialize;
use serde_json::{Value, json};

pub struct Dice(RefCell<SmallRng>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(SmallRng::seed_from_u64(seed).into())
    }

    pub fn roll(&self, range: RangeInclusive<u32>) -> u32 {
        self.0.borrow_mut().random_range(range)
    }

    pub fn chance(&self, percent: u32) -> bool {
        self.roll(1..=100) <= percent
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.0.borrow_mut().random_range(0..choices.len())].clone()
    }

    pub fn maybe(&self, percent: u32, value: impl Serialize) -> Value {
        if self.chance(percent) { json!(value) } else { Value::Null }
    }

    /// Each of the choices with this chance, in order.
    pub fn some<T>(&self, percent: u32, choices: impl IntoIterator<Item = T>) -> Vec<T> {
        choices.into_iter().filter(|_| self.chance(percent)).collect()
    }

    pub fn several<T>(&self, count: RangeInclusive<u32>, make: impl FnMut(u32) -> T) -> Vec<T> {
        (0..self.roll(count)).map(make).collect()
    }

    /// A map that has each key with this chance, with one of that key's values.
    pub fn map(&self, percent: u32, keys: &[(&str, &[&str])]) -> Value {
        self.some(percent, keys).into_iter().map(|&(key, values)| (key, self.pick(values))).collect()
    }
}
