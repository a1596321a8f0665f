//! A cluster with no cluster. Internal to berth: this API may change in any release.
//!
//! [`manifest`] reads files, [`admit`] turns them into what an API server would store, [`cluster`]
//! runs the engine on that, and [`check`] judges its decisions without sharing any of its logic.
//! All of them hold objects as plain JSON, which [`raw`] reads and edits.

pub mod admit;
pub mod check;
pub mod cluster;
pub mod storage;
