//! Runs the tutorial. In its `console` blocks a step is a line `$ berth ARGUMENTS` or `$ cd FOLDER`, followed by
//! what it prints. A line of `...` stands for any lines.

use std::{fs, path::PathBuf, process::Command};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn steps(page: &str) -> Vec<(&str, Vec<&str>)> {
    let mut steps = Vec::new();
    for block in page.split("```console\n").skip(1) {
        for line in block.lines().take_while(|line| *line != "```") {
            if let Some(command) = line.strip_prefix("$ ") {
                steps.push((command, Vec::new()));
            } else if let Some((_, shown)) = steps.last_mut() {
                shown.push(line);
            }
        }
    }
    steps
}

fn is_shown(shown: &[&str], printed: &[&str]) -> bool {
    match shown {
        [] => printed.is_empty(),
        ["...", rest @ ..] => (0..=printed.len()).any(|skipped| is_shown(rest, &printed[skipped..])),
        [line, rest @ ..] => printed.first() == Some(line) && is_shown(rest, &printed[1..]),
    }
}

#[test]
fn every_step_prints_what_the_page_shows() {
    let mut folder = PathBuf::from(ROOT);
    let page = fs::read_to_string(folder.join("docs/tutorial.md")).unwrap();
    let steps = steps(&page);
    assert!(steps.len() > 1, "the page has no steps");
    for (command, shown) in steps {
        if let Some(path) = command.strip_prefix("cd ") {
            folder.push(path);
            continue;
        }
        let arguments = command.strip_prefix("berth ").expect(command).split_whitespace();
        let output = Command::new(env!("CARGO_BIN_EXE_berth"))
            .args(arguments)
            .current_dir(&folder)
            .env("KUBECONFIG", "/dev/null")
            .output()
            .unwrap();
        let text = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
        let printed: Vec<_> = text.lines().map(str::trim_end).collect();
        assert!(output.status.success() && is_shown(&shown, &printed), "$ {command}\n{text}");
    }
}

#[test]
fn only_dots_stand_for_other_lines() {
    assert!(is_shown(&["a", "...", "d"], &["a", "b", "c", "d"]));
    assert!(!is_shown(&["a", "d"], &["a", "b", "d"]));
    assert!(!is_shown(&["...", "b"], &["a", "b", "c"]));
}
