//! Markup that is safe by construction: [`html!`] escapes every value that is not itself markup.

use std::fmt::{self, Display};

#[derive(Default)]
pub struct Html(pub(super) String);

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
        Html(format!(concat!($template) $(, $crate::commands::simulate::page::html::Content::markup(&$value))*))
    };
}
pub(super) use html;
