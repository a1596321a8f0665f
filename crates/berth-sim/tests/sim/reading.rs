//! Files as people really save them, and files that must be refused.

use std::{
    fs,
    io::{self, Read},
};

use berth_objects::{
    kinds,
    manifest::{Input, Keep, MAX_FILE_BYTES, MAX_OBJECTS, Reader, list_item},
};
use serde_json::{Value, json};

fn whole(text: impl Read) -> Input {
    Reader::new(Keep::Whole).parse("f", text)
}

fn kinds(input: &Input) -> Vec<&str> {
    input.manifests.iter().map(|manifest| manifest.kind.as_str()).collect()
}

fn objects(text: &str) -> Vec<Value> {
    let input = whole(text.as_bytes());
    assert_eq!(input.problems, [], "{text}");
    input.objects().collect()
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
        format!("%YAML 1.1\n--- {a}\n...\n--- # b\n{b}"),
        json!({"kind": "List", "items": [list]}).to_string(),
        "{items: [{metadata: {name: a}}, {metadata: {name: b}}], kind: NodeList, apiVersion: v1}".into(),
        "{apiVersion: v1, kind: NodeList, items: [{metadata: {name: a}}, {metadata: {name: b}}]}".into(),
    ] {
        assert_eq!(objects(&text), [a.clone(), b.clone()], "{text}");
    }
}

#[test]
fn a_bad_document_is_reported_and_the_others_are_kept() {
    let input = whole("kind: A\n---\nname: x\n---\nkind: B\nx: *y\n---\nkind: ]\n---\nkind: C\n".as_bytes());
    assert_eq!(kinds(&input), ["A", "C"]);
    let problems: Vec<_> = input.problems.iter().map(ToString::to_string).collect();
    assert_eq!(
        problems[..2],
        [
            "f:3: kind: missing, so this is not a Kubernetes object",
            "f:6: the alias *y has no anchor before it"
        ]
    );
    assert!(problems.len() == 3 && problems[2].starts_with("f:8: "), "{problems:?}");
}

#[test]
fn a_dump_that_is_cut_short_keeps_its_whole_items_and_says_so() {
    for text in ["{\"items\": [{\"kind\": \"A\"},\n{\"kind\": \"B", "items:\n- kind: A\n"] {
        let input = whole(text.as_bytes());
        assert_eq!((kinds(&input), input.problems.len()), (vec!["A"], 1), "{text}");
    }
}

#[test]
fn items_of_what_is_not_a_list_stay_where_they_are() {
    let menu = json!({"items": [{"name": "tea"}], "kind": "Menu"});
    assert_eq!(objects(&menu.to_string()), [menu]);
}

#[test]
fn anchors_reach_across_the_items_of_a_list() {
    let found = objects("items:\n- &a {kind: A, x: 1, z: 1}\n- {<<: *a, z: 2}\nkind: List\n");
    assert_eq!(found[1], json!({"kind": "A", "x": 1, "z": 2}));
}

#[test]
fn yaml_means_what_it_means_to_kubectl() {
    let cases = [
        ("12e45678", json!("12e45678")),
        ("[-f, -]", json!(["-f", "-"])),
        (
            "[0644, 0x1F, 1_000, 08, 1e3, -.5, 1.2.3, 2026-01-31, 1:30]",
            json!([420, 31, 1000, 8, 1000, -0.5, "1.2.3", "2026-01-31", "1:30"]),
        ),
        ("[yes, Off, 'yes', !!str 1, oN]", json!([true, false, "yes", "1", "oN"])),
        ("{a: 1, a: 2, on: 3, 010: 4}", json!({"a": 2, "true": 3, "8": 4})),
        ("{a: 1, <<: {a: 2, b: 2}, b: 3}", json!({"a": 2, "b": 3})),
        ("{<<: [{a: 1}, {a: 2, b: 2}]}", json!({"a": 1, "b": 2})),
        ("|\n  no line end", json!("no line end\n")),
    ];
    for (text, expected) in cases {
        assert_eq!(objects(&format!("kind: A\nvalue: {text}"))[0]["value"], expected, "{text}");
    }
}

#[test]
fn two_objects_that_have_run_together_get_a_warning() {
    let input = whole("kind: A\nmetadata: {name: a}\nkind: B\nmetadata: {name: b}\n".as_bytes());
    assert_eq!((kinds(&input), input.warnings[0].line), (vec!["B"], Some(3)));
}

#[test]
fn utf16_is_read_by_its_byte_order_mark() {
    let utf16 = |text: &str| whole(&text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()[..]);
    for text in ["kind: A # Å\r\n---\r\nkind: B\r\n", r#"[{"kind": "A", "name": "Å"}, {"kind": "B"}]"#] {
        assert_eq!(kinds(&utf16(&format!("\u{feff}{text}"))), ["A", "B"]);
        assert!(utf16(text).problems[0].message.contains("byte order mark"));
    }
}

#[test]
fn a_whole_number_may_have_a_point() {
    assert_eq!(objects("{kind: A, a: 2.0, b: 0.5}"), [json!({"kind": "A", "a": 2, "b": 0.5})]);
}

#[test]
fn faults_that_an_editor_hides_are_named() {
    for (text, cause) in [
        ("kind: Ｎode", "not ASCII"),
        ("kind: Node\u{200b}", "not ASCII"),
        ("kind: A\r---\rkind: B", "bare CR"),
    ] {
        assert!(whole(text.as_bytes()).problems[0].message.contains(cause), "{text:?}");
    }
}

#[test]
fn another_encoding_and_an_unrendered_template_are_named_with_their_lines() {
    let problem = |text: &[u8]| whole(text).problems[0].to_string();
    assert!(problem(b"kind: A\n# caf\xe9\n").starts_with("f:2: not text in UTF-8"));
    assert_eq!(
        problem(b"kind: A\nname: {{ .Release.Name }}\n"),
        "f:2: a key must be a string; if this is a template, render it first"
    );
}

#[test]
fn managed_fields_are_skipped_within_the_limits() {
    let node = |depth| {
        let managed = format!("{}1{}", r#"[{"a":"#.repeat(depth), "}]".repeat(depth));
        format!(r#"{{"kind": "Node", "metadata": {{"managedFields": {managed}, "name": "a"}}}}"#)
    };
    assert_eq!(
        Vec::from_iter(Input::parse("f", &node(3)).objects()),
        [json!({"kind": "Node", "metadata": {"name": "a"}})]
    );
    assert_eq!(objects(&node(1))[0]["metadata"]["managedFields"], json!([{"a": 1}]));
    assert!(Input::parse("f", &node(100_000)).problems[0].message.contains("limit"));
}

#[test]
fn a_live_claim_is_read_however_deep_its_parameters_are() {
    let parameters = format!("{}1{}", r#"{"a":"#.repeat(1000), "}".repeat(1000));
    let config = format!(r#"[{{"opaque": {{"driver": "gpu", "parameters": {parameters}}}}}]"#);
    let claim = format!(r#"{{"metadata": {{"name": "c"}}, "spec": {{"devices": {{"config": {config}}}}}}}"#);
    let collection = kinds::v1("ResourceClaim", "resource.k8s.io", "resourceclaims");
    let read = list_item(&claim, &collection, Keep::Slim).unwrap();
    assert_eq!(read["spec"]["devices"]["config"], json!([{"opaque": {"driver": "gpu"}}]));
}

#[test]
fn deep_nesting_and_alias_bombs_are_refused() {
    let nested = |depth| format!(r#"{{"kind": "A", "a": {}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    let level = |n: usize| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(10));
    let bomb = format!("kind: A\nl0: &l0 [x]\n{}", (1..12).map(level).collect::<String>());
    let echo = format!("kind: A\na: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(40_000));
    assert_eq!(objects(&nested(63)).len(), 1);
    for text in [nested(64), format!("# YAML\n{}", nested(64)), nested(100_000), bomb, echo] {
        let input = whole(text.as_bytes());
        assert_eq!((input.manifests.len(), input.problems.len()), (0, 1));
        assert!(input.problems[0].message.contains("limit"), "{}", input.problems[0]);
    }
}

#[test]
fn an_endless_object_and_too_many_objects_are_refused() {
    let endless = whole(br#"{"kind": "A"} {"kind": ""#.chain(io::repeat(b'x')));
    assert_eq!(kinds(&endless), ["A"]);
    assert_eq!(
        endless.problems[0].to_string(),
        "f:1: an object is larger than the limit of 16 MiB; the rest is not read"
    );
    let crowd = whole(format!("[{}{{}}]", "{},".repeat(MAX_OBJECTS as usize)).as_bytes());
    assert!(crowd.problems[0].message.starts_with("more objects than the limit of 1000000"));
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
    assert_eq!(kinds(&input), ["A", "B", "C"]);
    assert!(input.problems[0].to_string().ends_with("huge.yaml: larger than the limit of 16 GiB"));
    assert!(input.problems[1].file.ends_with("missing.yaml"));
}

#[test]
fn a_list_longer_than_any_object_keeps_its_items_and_their_lines() {
    let padding = "x".repeat(1 << 20);
    let item =
        |name: &str| format!("{{\n\"metadata\": {{\"name\": \"{name}\", \"selfLink\": \"{padding}\"}}}},\n");
    let items = String::from_iter((0..17).map(|index| item(&format!("n{index}"))));
    let typo = "{\"metadata\": {\"name\": \"last\",\n\"lables\": {\"a\": \"b\"}}}";
    let head = "\"kind\": \"NodeList\", \"apiVersion\": \"v1\"";
    for text in [
        format!("{{{head}, \"items\": [\n{items}{typo}]}}"),
        format!("{{\"items\": [\n{items}{typo}], {head}}}"),
    ] {
        let input = Input::parse("f", &text);
        assert_eq!(kinds(&input), ["Node"; 17]);
        assert_eq!(Vec::from_iter(input.problems.iter().map(|it| it.line)), [Some(37)]);
    }
    let cut = Input::parse("f", &format!("{{{head}, \"items\": [\n{items}{{}} {{}}"));
    assert_eq!((kinds(&cut).len(), cut.problems[0].to_string().as_str()), (17, "f:36: expected `,` or `]`"));
    let not_a_list = Input::parse("f", &format!("{{\"kind\": \"Node\", \"items\": [{items}{{}}]}}"));
    assert!(not_a_list.problems[0].message.contains("larger than the limit of 16 MiB"));
}
