//! The flags that choose the webhook's profiles and their request rules.

use std::path::PathBuf;

use anyhow::Result;
use berth_core::Config;

use crate::config::{RulesFlags, read};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Rules")]
pub struct Flags {
    /// The configuration file of `berth run`; flags override it [default: rules for berth-autopilot]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    rules: RulesFlags,
}

impl Flags {
    pub fn load(&self) -> Result<Config> {
        let mut config = self.config.as_deref().map(read).transpose()?.unwrap_or_default();
        self.rules.apply(config.profiles.iter_mut().filter_map(|profile| profile.request_rules.as_mut()))?;
        Ok(config)
    }
}
