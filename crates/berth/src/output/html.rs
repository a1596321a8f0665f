//! Pages that run nothing and load nothing. [`html!`] escapes every value that is not itself markup.

use std::{
    fmt::{self, Display},
    path::{Path, PathBuf},
};

use anyhow::Context;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";

#[derive(Default)]
pub struct Html(pub String);

pub trait Content {
    fn markup(&self) -> String;
}

impl Content for Html {
    fn markup(&self) -> String {
        self.0.clone()
    }
}

/// Safe between tags, and in an attribute in double quotes.
impl<T: Display> Content for T {
    fn markup(&self) -> String {
        let text = crate::output::terminal::plain(&self.to_string());
        text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

/// A part and its whole, shown as a percentage for a style.
pub struct Percent(pub f64, pub f64);

impl Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2}%", 100.0 * self.0 / self.1.max(1.0))
    }
}

/// As `format!`. Going through `concat!` rules out `{name}`, which would not be escaped.
macro_rules! html {
    ($template:literal $(, $value:expr)* $(,)?) => {
        Html(format!(concat!($template) $(, $crate::output::html::Content::markup(&$value))*))
    };
}
pub(crate) use html;

/// A whole page, with `totals` beside its title.
pub fn page(title: &str, subtitle: &str, totals: Html, sections: Html) -> Html {
    html!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{0}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{1}</title><style>{2}</style></head>
<body><header><div><h1>{1}</h1><small>{3}</small></div>{4}</header>{5}</body></html>
"#,
        POLICY,
        title,
        Html(include_str!("style.css").into()),
        subtitle,
        totals,
        sections,
    )
}

/// Parses the value of `--html`. `--html a.yaml b.yaml` is an easy slip, and would overwrite an input.
pub fn page_path(text: &str) -> anyhow::Result<PathBuf> {
    let is_input =
        [".yaml", ".yml", ".json", ".csv"].iter().any(|end| text.to_ascii_lowercase().ends_with(end));
    anyhow::ensure!(!is_input, "expected the name of the page to write, such as report.html");
    Ok(text.into())
}

pub fn save(page: Html, path: &Path) -> anyhow::Result<()> {
    std::fs::write(path, page.0).with_context(|| format!("cannot write {}", path.display()))
}
