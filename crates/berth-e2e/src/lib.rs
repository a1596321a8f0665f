//! What berth's end-to-end tests and comparisons share. Internal to berth: this API may change in any release.
//!
//! [`harness`] runs berth against a real etcd and kube-apiserver, and [`compare`] measures it beside
//! kube-scheduler.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a panic is how a test fails")]

pub mod compare;
pub mod harness;

/// The absolute path of a file or folder, given its path from the root of the repository.
#[macro_export]
macro_rules! repo_path {
    ($path:literal) => {
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../", $path)
    };
}

/// The text of a file, given its path from the root of the repository.
#[macro_export]
macro_rules! repo_file {
    ($path:literal) => {
        include_str!($crate::repo_path!($path))
    };
}
