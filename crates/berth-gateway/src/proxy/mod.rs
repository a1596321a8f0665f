//! The reverse proxy: `server` serves each client's connection, and `forward` passes each request to a replica.

mod forward;
mod headers;
mod response;
mod server;
mod threads;

pub use self::{server::serve, threads::Threads};
