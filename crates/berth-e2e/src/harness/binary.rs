//! The berth binary under test.
//!
//! Cargo builds a binary only for the tests of its own package, so the harness asks for the build itself.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

/// The path of an up-to-date berth binary, or the one that `BERTH_TEST_BINARY` names.
pub fn berth_binary() -> &'static Path {
    static PATH: LazyLock<PathBuf> =
        LazyLock::new(|| env::var_os("BERTH_TEST_BINARY").map_or_else(build, PathBuf::from));
    &PATH
}

/// Builds berth with the profile and the target directory of the running test.
fn build() -> PathBuf {
    // A test is TARGET_DIRECTORY/PROFILE/deps/NAME.
    let test = env::current_exe().unwrap();
    let output = test.ancestors().nth(2).unwrap();
    let profile = output.file_name().unwrap();

    let mut cargo = Command::new(env!("CARGO"));
    // Selecting the test as well gives the dependencies the features that they were just built with.
    cargo.args(["build", "--quiet", "--workspace", "--bin", "berth", "--test", "e2e"]);
    cargo.arg("--target-dir").arg(output.parent().unwrap()).current_dir(crate::repo_path!(""));
    if profile != "debug" {
        cargo.arg("--profile").arg(profile);
    }
    // `cargo test` sets these for the test, and ring's build script runs again whenever they change.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    assert!(cargo.status().expect("cannot run cargo").success(), "cannot build berth");
    output.join("berth")
}
