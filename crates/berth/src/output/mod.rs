//! What the commands print and log.

pub mod html;
pub mod logging;
pub mod terminal;
