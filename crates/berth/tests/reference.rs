//! The reference names all that the code has and nothing else, and every link to or in the manual leads somewhere.
#![allow(clippy::unwrap_used, reason = "test helpers fail by panicking")]

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

type Names = BTreeSet<String>;

fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(Path::new(ROOT).join(path)).unwrap()).into_owned()
}

/// The file at `path`, or all those below it.
fn files(path: impl AsRef<Path>) -> Vec<PathBuf> {
    let path = Path::new(ROOT).join(path);
    if path.is_file() {
        return vec![path];
    }
    fs::read_dir(path).unwrap().flat_map(|entry| files(entry.unwrap().path())).collect()
}

/// The product's source files, without their unit tests.
fn sources() -> Vec<String> {
    let crates = fs::read_dir(Path::new(ROOT).join("crates")).unwrap().map(|entry| entry.unwrap().path());
    crates
        .filter(|folder| !folder.ends_with("berth-e2e") && !folder.ends_with("berth-check"))
        .flat_map(|folder| files(folder.join("src")))
        .filter(|file| !file.ends_with("tests.rs"))
        .map(|file| between(&read(file), "", "\nmod tests {").to_owned())
        .collect()
}

/// From the first `start` to the next `end`, or to the end of the text.
fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).unwrap().1.split(end).next().unwrap()
}

/// The name that follows each `prefix`.
fn after<'a>(text: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    let ends_name = |c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c);
    let names = text.split(prefix).skip(1).filter_map(move |rest| rest.split(ends_name).next());
    names.filter(|name| !name.is_empty())
}

fn code_spans(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// The code spans in the first column of tables.
fn row_names(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next()).flat_map(code_spans)
}

fn names<'a>(all: impl Iterator<Item = &'a str>) -> Names {
    all.map(str::to_owned).collect()
}

#[track_caller]
fn assert_same(code: &Names, manual: &Names) {
    let missing: Vec<_> = code.difference(manual).collect();
    let stale: Vec<_> = manual.difference(code).collect();
    assert!(!code.is_empty(), "found no names in the code");
    assert!(
        missing.is_empty() && stale.is_empty(),
        "only in the code: {missing:?}\nonly in the manual: {stale:?}"
    );
}

fn help(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_berth")).args(arguments).arg("--help").output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// In clap's help, commands and flags are indented less than the text that describes them.
fn entries(help: &str) -> impl Iterator<Item = &str> {
    help.lines().filter(|line| line.starts_with("  ") && !line.starts_with("       ")).map(str::trim)
}

#[test]
fn flags() {
    let mut code = Names::new();
    let overview = help(&[]);
    let commands = entries(between(&overview, "Commands:", "\n\n")).filter_map(|line| line.split(' ').next());
    for command in commands.filter(|command| *command != "help") {
        let text = help(&[command]);
        let options = entries(between(&text, "Options:", "\nExample")).filter(|line| line.starts_with('-'));
        let flags = options.filter_map(|line| after(line, "--").next()).filter(|flag| *flag != "help");
        let aliases = text.split("[alias").skip(1).flat_map(|rest| after(between(rest, "", "]"), "--"));
        code.extend(flags.chain(aliases).map(|flag| format!("{command} --{flag}")));
    }

    let mut manual = Names::new();
    for section in read("docs/reference/commands.md").split("\n## ").skip(1) {
        let commands: Vec<_> = match section.strip_prefix("berth ") {
            Some(rest) => vec![between(rest, "", "\n")],
            None => code_spans(between(section, "Taken by", "\n\n")).collect(),
        };
        for command in commands {
            manual.extend(row_names(section).map(|flag| format!("{command} {flag}")));
        }
    }
    assert_same(&code, &manual);
}

fn yaml_keys(page: &str) -> Names {
    let lines = between(page, "```yaml\n", "```").lines().map(|line| between(line, "", "#"));
    let keys = lines.flat_map(|line| line.split([' ', '{'])).filter_map(|word| word.strip_suffix(':'));
    names(keys.filter(|key| !["apiVersion", "kind"].contains(key)))
}

fn camel_case(field: &str) -> String {
    let mut words = field.split('_');
    let first = words.next().unwrap().to_owned();
    words.fold(first, |name, word| name + word[..1].to_uppercase().as_str() + &word[1..])
}

#[test]
fn configuration_keys() {
    let source = read("crates/berth/src/config/v1.rs");
    let bodies = source.split("deny_unknown_fields").skip(1).map(|rest| between(rest, "{\n", "\n}"));
    let fields = bodies.flat_map(str::lines).filter(|line| line.ends_with(',') && !line.contains("//"));
    let fields = fields.filter_map(|line| line.split_once(": ")?.0.rsplit(' ').next());
    let code: Names = fields.filter(|field| !field.starts_with('_')).map(camel_case).collect();
    assert_same(&code, &yaml_keys(&read("docs/reference/configuration.md")));
}

#[test]
fn the_gateways_keys_and_annotations() {
    let source = read("crates/berth-gateway/src/settings/keys.rs");
    let (keys, page) = (between(&source, "const KEYS", "\n];"), read("docs/reference/gateway.md"));

    let mut manual = yaml_keys(&page);
    manual.remove("gateway");
    // The example holds the defaults, and this key has none.
    manual.insert("initial-scale".into());
    assert_same(&names(after(keys, "Some(\"")), &manual);

    let code = names(after(keys, "[\"").filter(|name| *name != "berth"));
    assert_same(&code, &names(row_names(between(&page, "| `autoscaling.knative.dev/` |", "\n\n"))));
}

fn own_names(texts: &[String]) -> Names {
    let is_version = |name: &str| name.strip_prefix('v').is_some_and(|number| number.parse::<u8>().is_ok());
    names(texts.iter().flat_map(|text| after(text, "berth.dev/")).filter(|name| !is_version(name)))
}

#[test]
fn labels_annotations_and_conditions() {
    let pages: Vec<_> = files("docs/reference").into_iter().map(read).collect();
    assert_same(&own_names(&sources()), &own_names(&pages));
}

fn metric_names(text: &str, quote: char) -> Names {
    let mut found = Names::new();
    for prefix in ["berth_", "scheduler_", "leader_election_"] {
        found.extend(after(text, &format!("{quote}{prefix}")).map(|name| format!("{prefix}{name}")));
    }
    found
}

#[test]
fn metrics() {
    let users: String = sources().into_iter().filter(|text| text.contains("prometheus::")).collect();
    assert_same(&metric_names(&users, '"'), &metric_names(&read("docs/reference/metrics.md"), '`'));
}

/// A page without its code blocks.
fn prose(page: &Path) -> String {
    read(page).split("```").step_by(2).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
    words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
}

fn resolves(from: &Path, link: &str) -> bool {
    let (path, fragment) = link.split_once('#').unwrap_or((link, ""));
    let target = if path.is_empty() { from.to_owned() } else { from.parent().unwrap().join(path) };
    let is_heading = |line: &str| line.starts_with('#') && anchor(line) == fragment;
    target.exists() && (fragment.is_empty() || prose(&target).lines().any(is_heading))
}

#[test]
fn links_in_the_manual() {
    let mut broken = Vec::new();
    let all = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs"].into_iter().flat_map(files);
    for page in all.filter(|file| file.extension().is_some_and(|extension| extension == "md")) {
        let text = prose(&page);
        let links = text.split("](").skip(1).map(|rest| between(rest, "", ")"));
        let dead = links.filter(|link| !link.starts_with("http") && !resolves(&page, link));
        broken.extend(dead.map(|link| format!("{}: {link}", page.display())));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn paths_to_the_manual() {
    let (mut broken, readme) = (Vec::new(), Path::new(ROOT).join("README.md"));
    for file in ["benches", "crates", "manifests", "scripts", "tests"].into_iter().flat_map(files) {
        let text = read(&file);
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_./#".contains(c));
        let paths = words.filter(|word| word.starts_with("docs/") && word.contains(".md"));
        let dead = paths.filter(|path| !resolves(&readme, path.trim_end_matches('.')));
        broken.extend(dead.map(|path| format!("{}: {path}", file.display())));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
