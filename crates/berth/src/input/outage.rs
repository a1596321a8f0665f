//! `--without-node`: which nodes to do without.

use std::collections::BTreeSet;

use anyhow::{anyhow, ensure};
use berth_core::snapshot::Snapshot;

use crate::config::parse_selector;

/// Each of `wanted` is a node's name, or else a label selector.
pub fn nodes(snapshot: &Snapshot, wanted: &[String]) -> anyhow::Result<Vec<String>> {
    let mut names = BTreeSet::new();
    for text in wanted {
        if snapshot.node_named(text).is_some() {
            names.insert(text.clone());
            continue;
        }
        // An unset shell variable must not select every node.
        ensure!(!text.trim().is_empty(), "--without-node: expected a node's name or a label selector");
        let no_such = format!("--without-node {text:?}: no node has this name");
        let selector =
            parse_selector(text).map_err(|why| anyhow!("{no_such}, and it is no selector: {why}"))?;
        let mut selected = snapshot.nodes().filter(|state| selector.matches(&state.node.labels)).peekable();
        ensure!(selected.peek().is_some(), "{no_such} or these labels");
        names.extend(selected.map(|state| state.node.name.to_string()));
    }
    Ok(names.into_iter().collect())
}
