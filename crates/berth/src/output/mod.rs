//! What the commands print and log.

pub mod logging;
pub mod terminal;
