//! The checker shares no code with what it checks, so that one mistake cannot hide in both. It is not shipped.

use std::process::Command;

use serde_json::Value;

/// Every dependency that a crate of the workspace declares: the crate, the dependency, and its kind.
#[cfg(test)]
fn dependencies() -> Vec<[String; 3]> {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut all = Vec::new();
    for package in metadata["packages"].as_array().unwrap() {
        for dependency in package["dependencies"].as_array().unwrap() {
            let fields = [&package["name"], &dependency["name"], &dependency["kind"]];
            all.push(fields.map(|field| field.as_str().unwrap_or("normal").to_owned()));
        }
    }
    all
}

#[test]
fn the_checker_depends_on_no_berth_crate() {
    let mut own = dependencies();
    own.retain(|[package, ..]| package == "berth-check");
    assert!(!own.is_empty() && own.iter().all(|[_, name, _]| !name.starts_with("berth")), "{own:?}");
}

#[test]
fn the_checker_is_not_in_the_binary() {
    let (all, mut shipped) = (dependencies(), vec!["berth"]);
    while let Some([_, name, _]) = all.iter().find(|[package, name, kind]| {
        kind != "dev" && shipped.contains(&package.as_str()) && !shipped.contains(&name.as_str())
    }) {
        shipped.push(name);
    }
    assert!(shipped.contains(&"berth-sim") && !shipped.contains(&"berth-check"), "{shipped:?}");
}
