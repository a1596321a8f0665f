//! The flags that say whose pods get which rules.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use berth_core::Config;

use crate::config::{read, read_rules};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Rules")]
pub struct Flags {
    /// The configuration file of `berth run`; flags override it [default: rules for berth-autopilot]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Whether limits may stay above requests [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    bursting: Option<bool>,
    /// A rules file to use in place of the built-in one
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
}

impl Flags {
    pub fn load(&self) -> Result<Config> {
        let config = self.config.as_ref().map(|path| read(path).with_context(|| path.display().to_string()));
        let tables =
            self.rules.as_ref().map(|path| read_rules(path).with_context(|| path.display().to_string()));
        let (mut config, tables) =
            (config.transpose()?.unwrap_or_default(), tables.transpose()?.map(Arc::from));
        for rules in config.profiles.iter_mut().filter_map(|profile| profile.request_rules.as_mut()) {
            rules.bursting = self.bursting.unwrap_or(rules.bursting);
            rules.tables = tables.clone().or(rules.tables.take());
        }
        Ok(config)
    }
}
