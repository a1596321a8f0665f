//! Structured logs on standard error.

use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Logging")]
pub struct Flags {
    #[arg(long, value_enum, default_value = "text", value_name = "FORMAT")]
    log_format: Format,
    /// `debug` also logs each bind
    #[arg(long, default_value = "info", value_name = "LEVEL", value_parser = ["error", "warn", "info", "debug"])]
    log_level: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Flags {
    pub fn install(&self) {
        // Only berth's own crates log: kube logs whole replies, and a pod's environment may hold secrets.
        let level = self.log_level.parse().unwrap_or(Level::INFO);
        let filtered = tracing_subscriber::registry().with(Targets::new().with_target("berth", level));
        let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let logs = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
        match self.log_format {
            Format::Text => filtered.with(logs.with_ansi(colour)).init(),
            Format::Json => filtered.with(logs.json().flatten_event(true)).init(),
        }
    }
}
