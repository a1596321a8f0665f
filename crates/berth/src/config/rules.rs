//! Rules files, and the flags that choose the request rules.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use berth_core::config::RequestRules;

use super::{read_text, set};
use crate::output::terminal;

#[derive(clap::Args)]
#[group(skip)]
pub struct RulesFlags {
    /// Whether the cluster lets limits exceed requests [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    bursting: Option<bool>,
    /// A rules file to use in place of the built-in one
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
}

impl RulesFlags {
    /// Overrides each of the settings with the flags that were given.
    pub fn apply<'a>(&self, settings: impl IntoIterator<Item = &'a mut RequestRules>) -> Result<()> {
        let tables = self.rules.as_deref().map(read_rules).transpose()?;
        for rules in settings {
            set(&mut rules.bursting, self.bursting);
            rules.tables = tables.as_deref().map(Into::into).or(rules.tables.take());
        }
        Ok(())
    }
}

/// Reads a rules file, and checks that it parses.
pub fn read_rules(path: &Path) -> Result<String> {
    let check = |text: String| match berth_requests::Rules::parse(&text) {
        Ok(_) => Ok(text),
        Err(error) => Err(anyhow!(terminal::plain(&error.to_string()))),
    };
    read_text(path).and_then(check).with_context(|| terminal::plain(&path.to_string_lossy()))
}
