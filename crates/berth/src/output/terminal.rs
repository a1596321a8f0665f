//! Reports on standard output, and messages and progress on standard error.

use std::{
    fmt::Display,
    io::{self, BufWriter, IsTerminal, Write},
    sync::LazyLock,
};

pub use berth_core::model::escape_controls as plain;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

static COLOUR: LazyLock<bool> = LazyLock::new(|| {
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
});

/// The form of a report.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

/// The discriminants are ANSI SGR codes.
#[derive(Clone, Copy)]
pub enum Style {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

/// Escapes control characters, and applies the style if standard output is a terminal.
pub fn paint(style: Style, text: &str) -> String {
    if *COLOUR { format!("\x1b[{}m{}\x1b[0m", style as u8, plain(text)) } else { plain(text) }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Seconds in the two largest units that they have.
pub fn span(seconds: f64) -> String {
    match seconds.round() as u64 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// Lists the first few of `total` names, and tells how many more there are.
pub fn list(first: impl Iterator<Item = String>, total: usize) -> String {
    let first: Vec<_> = first.collect();
    match total.saturating_sub(first.len()) {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// Writes to standard output. A reader that leaves early, as `head` does, is no error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

pub fn write_json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

/// Writes one document of a YAML stream.
pub fn write_yaml(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    // kubectl cannot read every block scalar that YAML 1.2 allows, such as one that starts with a tab.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    write!(out, "---\n{}", serde_saphyr::to_string_with_options(value, options).map_err(io::Error::other)?)
}

pub fn warn(warning: &impl Display) {
    _ = writeln!(io::stderr(), "warning: {}", plain(&warning.to_string()));
}

pub fn complain(error: &impl Display) {
    // If standard error is closed, the exit status still reports the failure.
    _ = writeln!(io::stderr(), "error: {}", plain(&error.to_string()));
}

/// A counter that is shown if standard error is a terminal, and cleared when it is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(doing: &str) -> Self {
        let style = ProgressStyle::with_template("{msg}: {human_pos} ({elapsed})");
        let bar =
            ProgressBar::new_spinner().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        Self(bar.with_message(plain(doing)).with_finish(ProgressFinish::AndClear))
    }

    /// A bar that stays below the lines that are printed through it.
    pub fn bar() -> Self {
        let style = ProgressStyle::with_template("{bar:20} {pos}/{len} ({elapsed}) {wide_msg}");
        let bar = ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub fn set(&self, done: usize, total: usize, doing: &str) {
        self.0.set_length(total as u64);
        self.0.set_position(done as u64);
        self.0.set_message(plain(doing));
    }

    pub fn line(&self, line: &str) {
        self.0.suspend(|| _ = writeln!(io::stderr(), "{}", plain(line)));
    }

    pub fn is_shown(&self) -> bool {
        !self.0.is_hidden()
    }

    pub fn add(&self, done: usize) {
        self.0.inc(done as u64);
    }
}
