//! One test program, so that the builders are shared and it links once.
#![allow(clippy::unwrap_used, clippy::panic, reason = "test helpers fail by panicking")]

mod admission;
mod applying;
mod autopilot;
mod backlog;
mod build;
mod caches;
mod cheapest;
mod checker;
mod controllers;
mod devices;
mod dumps;
mod explanations;
mod gangs;
mod golden;
mod gpus;
mod lines;
mod memory;
mod neighbours;
mod placement;
mod pools;
mod preemption;
mod properties;
mod protection;
mod random;
mod reading;
mod relations;
mod scenario;
mod schema;
mod scores;
mod shadow;
mod sharing;
mod storage;
mod store;
mod volumes;
