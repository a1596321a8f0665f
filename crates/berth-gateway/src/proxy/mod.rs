//! The reverse proxy: `server` serves each client's connection, and `forward` passes each request to a replica.

mod forward;
mod headers;
mod reports;
mod response;
mod server;
mod threads;

pub(crate) use self::reports::send_report;
pub use self::{server::serve, threads::Threads};
