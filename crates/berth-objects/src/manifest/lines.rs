//! Where in its file each field of an object is written.

use std::{fmt::Write, hash::BuildHasher};

use rustc_hash::{FxBuildHasher, FxHashSet};
use serde_json::Value;

/// A path such as `spec.containers[0].name`, or nothing for the object itself.
#[derive(Debug, Default)]
pub struct FieldPath {
    text: String,
    parents: Vec<usize>,
}

impl FieldPath {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn enter_field(&mut self, name: &str) {
        self.parents.push(self.text.len());
        if !self.text.is_empty() {
            self.text.push('.');
        }
        self.text.push_str(name);
    }

    pub fn enter_item(&mut self, index: usize) {
        self.parents.push(self.text.len());
        _ = write!(self.text, "[{index}]");
    }

    pub fn leave(&mut self) {
        self.text.truncate(self.parents.pop().unwrap_or(0));
    }
}

/// Pairs of a path's hash and its line. Storing the paths would take more memory than the object, and a
/// collision can only put a wrong line in a message.
#[derive(Clone, Debug, Default)]
pub struct Lines(Vec<(u32, u32)>);

impl Lines {
    pub fn add(&mut self, path: &str, line: u32) {
        self.0.push((hash(path), line));
    }

    /// The line of the field or, if that is not written, of the nearest field around it.
    pub fn find(&self, path: &str) -> Option<u32> {
        let parents = path.rmatch_indices(['.', '[']).map(|(end, _)| &path[..end]);
        let mut wanted = [path].into_iter().chain(parents).chain([""]).map(hash);
        wanted.find_map(|wanted| self.0.iter().rfind(|(path, _)| *path == wanted)).map(|(_, line)| *line)
    }

    /// The lines of only those fields that the object still has.
    pub fn within(&self, object: &Value) -> Self {
        let mut present = FxHashSet::default();
        collect_paths(object, &mut FieldPath::default(), &mut present);
        let mut kept: Vec<_> = self.0.iter().copied().filter(|(path, _)| present.contains(path)).collect();
        // Every object of a dump keeps its lines, so spare capacity would add up.
        kept.shrink_to_fit();
        Self(kept)
    }
}

fn hash(path: &str) -> u32 {
    FxBuildHasher.hash_one(path) as u32
}

fn collect_paths(value: &Value, path: &mut FieldPath, paths: &mut FxHashSet<u32>) {
    paths.insert(hash(path.as_str()));
    for (name, field) in crate::raw::entries(value) {
        path.enter_field(name);
        collect_paths(field, path, paths);
        path.leave();
    }
    for (index, item) in crate::raw::items(value).iter().enumerate() {
        path.enter_item(index);
        collect_paths(item, path, paths);
        path.leave();
    }
}
