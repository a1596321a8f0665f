//! `--html`.

use crate::{EXAMPLE, finish, pod, start};

fn page(documents: &[&str]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    finish(start(&["-", "--html", file.path().to_str().unwrap()]), documents);
    std::fs::read_to_string(file).unwrap()
}

#[test]
fn the_page_shows_pods_gpus_and_grace_periods() {
    let page = page(&[&std::fs::read_to_string(EXAMPLE).unwrap()]);
    for part in [
        "default-src 'none'",
        r#"width:50.00%" title="chat-0, priority 1000: 4 GPUs""#,
        "16 in use, 0 free",
        "evicted from a100-2 for chat-0, 20s to stop",
    ] {
        assert!(page.contains(part), "no {part:?} in:\n{page}");
    }
}

#[test]
fn names_stay_text_on_the_page() {
    let example = std::fs::read_to_string(EXAMPLE).unwrap();
    let hostile =
        ["a100-2", "A100", "sweep", "chat", "retrain", "filler"].iter().fold(example, |text, name| {
            text.replace(&format!(": {name}"), &format!(r#": '{name}" onx=<script>&'"#))
        });
    let page = page(&[&hostile, &pod("'<script>'", "'<script>'")]);
    assert!(page.contains("sweep&quot; onx=&lt;script&gt;&amp;-0") && page.contains("Left out"), "{page}");
    assert!(!page.contains("<script") && !page.contains("\" onx"), "{page}");
}

#[test]
fn a_page_that_cannot_be_written_is_an_error() {
    let (status, _, errors) = finish(start(&[EXAMPLE, "--html", &format!("{EXAMPLE}/page.html")]), &[]);
    assert!(status == 2 && errors.contains("cannot write"), "{errors}");
}

#[test]
fn the_page_is_never_written_over_a_manifest() {
    let manifest = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
    let (status, ..) = finish(start(&["--html", manifest.path().to_str().unwrap(), EXAMPLE]), &[]);
    assert_eq!((status, std::fs::read(manifest).unwrap().len()), (2, 0));
}
