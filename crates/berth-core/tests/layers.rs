//! No module of `berth-core` imports from one that `lib.rs` lists after it.
#![allow(clippy::unwrap_used, reason = "test helpers fail by panicking")]

use std::{fs, path::Path};

/// The text of a module's files, without comments.
fn source(path: &Path) -> String {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().map(|entry| source(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path.with_extension("rs")).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect()
}

/// The first segment of each path that begins with `crate::`, as in `crate::{a::b, c}`.
fn imported(source: &str) -> Vec<&str> {
    fn word(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
    let mut modules = Vec::new();
    for path in source.split("crate::").skip(1) {
        modules.push(word(path));
        let mut depth = 0;
        for (index, character) in path.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => modules.push(word(&path[index + 1..])),
                _ => {}
            }
        }
    }
    modules
}

#[test]
fn modules_import_only_from_the_layers_above() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = fs::read_to_string(root.join("lib.rs")).unwrap();
    let declared = lib
        .lines()
        .filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'));
    let layers: Vec<_> = declared.filter(|&name| name != "fixtures").collect();
    assert!(imported(&source(&root.join("engine"))).contains(&"schedule"));
    for (index, layer) in layers.iter().enumerate() {
        for module in imported(&source(&root.join(layer))) {
            assert!(!layers[index + 1..].contains(&module), "{layer} imports {module}");
        }
    }
}
