//! Keeps GPUs usable: by where pods are put, and by reporting those that are stranded.

mod mix;
mod packer;
mod report;

pub(crate) use self::packer::{Packer, Waste};
pub use self::report::{GpuUse, by_node, idle_reserved, report};
