//! Amounts of the rationed resources, which are those that some queue names. Each is known by its index.

use std::ops::{BitAnd, BitOr};

use crate::model::Amount;

/// A position in the list of rationed resources. For a GPU model, it may also be [`OTHER_MODEL`].
pub type ResourceIndex = usize;

/// Stands for the nodes whose GPU model no queue names, or that have no GPUs. No resource has this index or a higher.
pub const OTHER_MODEL: ResourceIndex = 63;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ResourceSet(u64);

impl ResourceSet {
    pub const EMPTY: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);

    pub fn contains(self, resource: ResourceIndex) -> bool {
        self.0 >> resource & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = ResourceIndex> {
        let remainders = std::iter::successors(Some(self.0), |bits| Some(bits & bits.checked_sub(1)?));
        remainders.take_while(|&bits| bits != 0).map(|bits| bits.trailing_zeros() as ResourceIndex)
    }

    pub fn filter(self, keeps: impl Fn(ResourceIndex) -> bool) -> Self {
        self.iter().filter(|&resource| keeps(resource)).collect()
    }
}

impl FromIterator<ResourceIndex> for ResourceSet {
    fn from_iter<Indexes: IntoIterator<Item = ResourceIndex>>(indexes: Indexes) -> Self {
        Self(indexes.into_iter().fold(0, |bits, index| bits | 1 << index))
    }
}

impl BitAnd for ResourceSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for ResourceSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// An index past its end counts as zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Amounts(Vec<Amount>);

impl Amounts {
    pub fn get(&self, resource: ResourceIndex) -> Amount {
        self.0.get(resource).copied().unwrap_or(0)
    }

    /// An amount of [`OTHER_MODEL`] is dropped, since that is not rationed.
    pub fn add_one(&mut self, resource: ResourceIndex, amount: Amount) {
        if amount != 0 && resource != OTHER_MODEL {
            self.0.resize(self.0.len().max(resource + 1), 0);
            self.0[resource] += amount;
        }
    }

    /// Adds `other` this many times; -1 takes it away.
    pub fn add(&mut self, other: &Self, times: Amount) {
        other.0.iter().enumerate().for_each(|(resource, amount)| self.add_one(resource, amount * times));
    }

    /// The resources of which there is some.
    pub fn resources(&self) -> ResourceSet {
        (0..self.0.len()).filter(|&resource| self.0[resource] > 0).collect()
    }
}
