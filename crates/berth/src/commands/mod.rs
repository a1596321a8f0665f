//! One module for each subcommand, with its `Args` and its `run`.

pub mod convert;
pub mod cycle;
pub mod explain;
pub mod gateway;
pub mod replay;
pub mod requests;
pub mod run;
pub mod scale;
pub mod simulate;
pub mod snapshot;
pub mod status;
pub mod webhook;
