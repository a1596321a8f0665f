//! One copy of each value that many pods have in common. Its address can then stand for it.

use std::{hash::Hash, sync::Arc};

use rustc_hash::FxHashSet;

#[derive(Default)]
pub struct Interner<T> {
    known: FxHashSet<Arc<T>>,
    /// The size at which the values that nobody else holds are dropped.
    sweep_at: usize,
}

impl<T: Eq + Hash> Interner<T> {
    /// Replaces `value` with the shared copy.
    pub fn intern(&mut self, value: &mut Arc<T>) {
        if let Some(known) = self.known.get(&**value) {
            *value = known.clone();
            return;
        }
        if self.known.len() >= self.sweep_at {
            self.known.retain(|known| Arc::strong_count(known) > 1);
            self.sweep_at = 2 * self.known.len() + 64;
        }
        self.known.insert(value.clone());
    }
}
