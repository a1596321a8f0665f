//! Finds the Kubernetes programs. Installing them is the job of `tests/install-kubernetes`.

use std::{env, path::PathBuf, process::Command};

/// The panic payload that ends a test because a program is not installed.
pub struct Missing(pub &'static str);

/// A command for the program. Where that is not installed, the running test is left out.
pub fn program(name: &'static str) -> Command {
    match folders().into_iter().map(|folder| folder.join(name)).find(|path| path.is_file()) {
        Some(path) => Command::new(path),
        None => std::panic::resume_unwind(Box::new(Missing(name))),
    }
}

/// The folders to search. `tests/install-kubernetes` looks in the same ones.
fn folders() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let installed = |version: PathBuf| Some(cache?.join("berth/kubernetes").join(version).join("bin"));

    // A version that was asked for is never replaced by whichever one happens to be around.
    if let Some(version) = variable("BERTH_TEST_KUBERNETES") {
        return installed(version).into_iter().collect();
    }
    let path = variable("PATH").unwrap_or_default();
    let installed = installed(crate::repo_file!("tests/kubernetes-version").trim().into());
    variable("KUBEBUILDER_ASSETS").into_iter().chain(env::split_paths(&path)).chain(installed).collect()
}
