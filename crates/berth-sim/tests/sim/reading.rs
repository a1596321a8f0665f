//! Files as people really save them, and files that must be refused.

use std::fs;

use berth_sim::manifest::{Input, MAX_FILE_BYTES};
use berth_sim::raw;
use serde_json::{Value, json};

fn objects(text: &str) -> Vec<Value> {
    let input = Input::parse("f", text);
    assert_eq!(input.problems, [], "{text}");
    input.manifests.into_iter().map(|manifest| manifest.object).collect()
}

#[test]
fn every_spelling_gives_the_same_objects() {
    let [a, b] =
        ["a", "b"].map(|name| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}));
    let yaml = "apiVersion: v1\nkind: Node\nmetadata:\n  name: a\n---\n{apiVersion: v1, kind: Node, metadata: {name: b}}\n";
    let list = json!({"kind": "List", "items": [a, b]});
    for text in [
        yaml.to_owned(),
        yaml.replace('\n', "\r\n"),
        format!("\u{feff}{yaml}"),
        format!("---\n# nothing\n---\n{yaml}---\n{{}}\n---\nkind: List\nitems:\n"),
        yaml.replace("  name: a", "  name: a\n  labels:\nspec: null"),
        format!("\u{feff}{list:#}"),
        format!("{a}\n{b}"),
        format!("{a}\n---\n{b}"),
        format!("[{a}, {b}]"),
        "{apiVersion: v1, kind: NodeList, items: [{metadata: {name: a}}, {metadata: {name: b}}]}".into(),
    ] {
        assert_eq!(objects(&text), [a.clone(), b.clone()], "{text}");
    }
}

#[test]
fn a_bad_document_is_reported_and_the_others_are_kept() {
    let input =
        Input::parse("f.yaml", "kind: A\n---\nname: x\n---\nkind: B\nkind: B\n---\nkind: C\n---\nkind: [\n");
    assert_eq!(input.manifests.iter().map(|m| raw::kind(&m.object)).collect::<Vec<_>>(), ["A", "C"]);
    let problems: Vec<_> = input.problems.iter().map(ToString::to_string).collect();
    assert_eq!(problems.len(), 3, "{problems:?}");
    assert!(problems[0].starts_with("f.yaml: document 2: kind: missing"), "{problems:?}");
    assert!(problems[1].contains("line 6"), "{problems:?}");
}

#[test]
fn deep_nesting_and_alias_bombs_are_refused() {
    let nested = |depth| format!(r#"{{"kind": "A", "a": {}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    let level = |n: usize| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(10));
    let bomb = format!("kind: A\nl0: &l0 [x]\n{}", (1..12).map(level).collect::<String>());
    assert_eq!(objects(&nested(63)).len(), 1);
    for text in [nested(64), nested(100_000), bomb] {
        let input = Input::parse("f", &text);
        assert_eq!((input.manifests.len(), input.problems.len()), (0, 1));
    }
}

#[test]
fn folders_are_read_in_order_past_unreadable_files() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    fs::create_dir(path("b")).unwrap();
    for (name, kind) in
        [("c.json", "C"), ("a.YML", "A"), ("b/b.yaml", "B"), ("notes.txt", "X"), (".x.yaml", "X")]
    {
        fs::write(path(name), json!({"kind": kind}).to_string()).unwrap();
    }
    fs::File::create(path("huge.yaml")).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
    let input = Input::read(&[folder.path().into(), path("missing.yaml")]);
    assert_eq!(input.manifests.iter().map(|m| raw::kind(&m.object)).collect::<Vec<_>>(), ["A", "B", "C"]);
    assert!(input.problems[0].to_string().ends_with("huge.yaml: larger than the limit of 512 MiB"));
    assert!(input.problems[1].file.ends_with("missing.yaml"));
}
