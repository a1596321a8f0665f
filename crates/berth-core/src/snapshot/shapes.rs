//! One copy of each pod shape, so that its address can stand for it.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::model::Shape;

#[derive(Default)]
pub struct Shapes {
    known: FxHashSet<Arc<Shape>>,
    sweep_at: usize,
}

impl Shapes {
    /// Replaces `shape` with the shared copy.
    pub fn share(&mut self, shape: &mut Arc<Shape>) {
        if let Some(known) = self.known.get(&**shape) {
            *shape = known.clone();
            return;
        }
        if self.known.len() >= self.sweep_at {
            self.known.retain(|known| Arc::strong_count(known) > 1);
            self.sweep_at = 2 * self.known.len() + 64;
        }
        self.known.insert(shape.clone());
    }
}
