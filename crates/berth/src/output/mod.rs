//! What the commands print and log.

pub mod html;
pub mod logging;
pub mod picture;
pub mod table;
pub mod terminal;
