//! The rules by which one node is judged for one pod: filters say whether it will do, and scores how well.

pub(crate) mod dra;
pub(crate) mod filter;
pub mod gpu;
pub(crate) mod score;
mod spread;
