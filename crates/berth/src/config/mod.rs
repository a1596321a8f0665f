//! The configuration file, and the flags that override it.

mod rules;
pub mod running;
mod selector;
mod v1;

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use berth_core::{Config, Profile, model::LabelSelector};
use berth_gateway::settings::Defaults;
use berth_objects::manifest::decode_text;

use self::v1::{Budgets, Deadline, Document};
pub use self::{rules::RulesFlags, selector::parse_selector};
use crate::output::terminal;

const MAX_BYTES: u64 = 1 << 20;
const MAX_LEVELS: usize = 16;

#[derive(clap::Args, Default)]
#[group(skip)]
#[command(next_help_heading = "Scheduling")]
pub struct Flags {
    /// A configuration file with profiles; flags override it
    // Only `replay` lets it be repeated.
    #[arg(long, value_name = "FILE", action = clap::ArgAction::Set)]
    config: Vec<PathBuf>,
    /// The schedulerName of the first profile [default: berth]; with no file, of the only one
    #[arg(long, value_name = "NAME")]
    scheduler_name: Option<String>,
    /// Bind and evict only on the nodes with these labels, written as for kubectl: 'pool=gpu,zone in (a,b)'
    #[arg(long, value_name = "SELECTOR", value_parser = parse_selector)]
    node_selector: Option<LabelSelector>,
    /// Start the pods of a JobSet, LeaderWorkerSet, PyTorchJob or RayCluster as a gang, with no PodGroup
    #[arg(long)]
    derive_gangs: bool,
    /// Never evict; pods are still taken in order of priority
    #[arg(long)]
    disable_preemption: bool,
    /// Stop counting on a victim that outstays its grace period by this long [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    stuck_victim_timeout: Option<Duration>,
    /// `strict` never breaks a PodDisruptionBudget [default: prefer]
    #[arg(long, value_name = "MODE")]
    disruption_budgets: Option<Budgets>,
    /// Hold a node for a pod or gang that has waited this long for room, or `never` [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| Deadline::try_from(text.to_owned()))]
    reserve_after: Option<Deadline>,
    /// Move running pods so that a job fits where free room is scattered
    #[arg(long)]
    consolidate: bool,
}

impl Flags {
    pub fn load(&self) -> Result<Config> {
        self.apply_to(self.config.first())
    }

    /// Without a file, the flags override the configuration of one of the `running` schedulers: the one that the flags name,
    /// or else the first that has a profile of the `preferred` name.
    pub fn load_over(&self, running: impl FnOnce() -> Vec<Config>, preferred: &str) -> Result<Config> {
        if !self.config.is_empty() {
            return self.load();
        }
        let mut running = running();
        running.retain(|config| self.scheduler_name.iter().all(|name| config.profile(name).is_some()));
        running.sort_by_key(|config| config.profile(preferred).is_none());
        let Some(config) = running.into_iter().next() else {
            terminal::warn(
                &"found no running berth's configuration, so the defaults are used; see --scheduler-namespace",
            );
            return self.load();
        };
        Ok(self.override_settings(config))
    }

    /// A configuration for each file, with the file's name.
    pub fn load_each(&self) -> Result<Vec<(String, Config)>> {
        if self.config.is_empty() {
            return Ok(vec![("default".into(), self.load()?)]);
        }
        let are_stems_distinct =
            self.config.first().map(|it| it.file_stem()) != self.config.get(1).map(|it| it.file_stem());
        let name = |path: &PathBuf| {
            path.file_stem().filter(|_| are_stems_distinct).unwrap_or(path.as_os_str()).display().to_string()
        };
        self.config.iter().map(|path| Ok((name(path), self.apply_to(Some(path))?))).collect()
    }

    fn apply_to(&self, file: Option<&PathBuf>) -> Result<Config> {
        let mut config = match file {
            Some(path) => read(path)?,
            None => self.scheduler_name.as_deref().map_or_else(Config::default, only_profile),
        };
        if let Some((name, first)) = self.scheduler_name.as_ref().zip(config.profiles.first_mut()) {
            first.scheduler_name = name.into();
            check_names(&config).context("--scheduler-name")?;
        }
        Ok(self.override_settings(config))
    }

    fn override_settings(&self, mut config: Config) -> Config {
        set(&mut config.node_selector, self.node_selector.clone());
        config.derive_gangs |= self.derive_gangs;
        for Profile { preemption, reserve_after, consolidate, .. } in &mut config.profiles {
            *consolidate |= self.consolidate;
            set(reserve_after, self.reserve_after);
            set(&mut preemption.strict_budgets, self.disruption_budgets.map(Budgets::is_strict));
            preemption.enabled &= !self.disable_preemption;
            set(&mut preemption.stuck_victim_timeout, self.stuck_victim_timeout);
        }
        config
    }
}

/// A configuration with one profile, so that two instances with different names share no default profile.
fn only_profile(name: &str) -> Config {
    let mut config = Config::default();
    config.profiles = vec![config.profile(name).cloned().unwrap_or_else(|| Profile::named(name))];
    config
}

fn read(path: &Path) -> Result<Config> {
    let folder = path.parent().unwrap_or(path);
    read_text(path).and_then(|text| parse_in(folder, &text)).with_context(|| path.display().to_string())
}

pub fn read_or_default(path: Option<&Path>) -> Result<Config> {
    path.map_or_else(|| Ok(Config::default()), read)
}

pub fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    decode_text(File::open(path)?).take(MAX_BYTES + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MAX_BYTES, "larger than the limit of 1 MiB");
    Ok(text)
}

/// Reads the gateway's defaults from a configuration file.
pub fn gateway(path: Option<&Path>) -> Result<Defaults> {
    let Some(path) = path else { return Ok(Defaults::default()) };
    let document = read_text(path).and_then(|text| document(&text));
    Ok(document.with_context(|| path.display().to_string())?.gateway.unwrap_or_default())
}

fn document(text: &str) -> Result<Document> {
    let options = serde_saphyr::options! { with_snippet: false };
    let documents: Vec<Option<Document>> = serde_saphyr::from_multiple_with_options(text, options)?;
    let mut documents = documents.into_iter().flatten();
    let document =
        documents.next().context("empty; expected apiVersion: berth.dev/v1 and kind: Configuration")?;
    ensure!(documents.next().is_none(), "holds more than one document");
    Ok(document)
}

/// Relative paths in the text start from `folder`.
pub fn parse_in(folder: &Path, text: &str) -> Result<Config> {
    parse(text, &|path| rules::read_rules(&folder.join(path)))
}

fn parse(text: &str, read_rules: &dyn Fn(&Path) -> Result<String>) -> Result<Config> {
    let document = document(text)?;
    let mut config = Config::default();
    let selector = document.node_selector.as_deref().map(parse_selector).transpose();
    set(&mut config.node_selector, selector.map_err(anyhow::Error::msg).context("nodeSelector")?);
    set(&mut config.derive_gangs, document.derive_gangs);
    set(&mut config.reclaim, document.reclaim);
    config.topology_levels = document.topology.and_then(|topology| topology.levels);
    let levels = config.topology_levels.as_deref().unwrap_or_default();
    ensure!(levels.len() <= MAX_LEVELS, "topology.levels: expected at most {MAX_LEVELS} node labels");
    if let Some(twice) = (0..levels.len()).find(|&index| levels[..index].contains(&levels[index])) {
        bail!("topology.levels: {:?} is listed twice", levels[twice]);
    }
    if let Some(profiles) = document.profiles {
        ensure!(!profiles.is_empty(), "profiles: at least one is needed");
        config.profiles =
            profiles.into_iter().map(|profile| profile.load(read_rules)).collect::<Result<_>>()?;
    }
    check_names(&config).context("profiles")?;
    Ok(config)
}

fn check_names(config: &Config) -> Result<()> {
    for (index, Profile { scheduler_name: name, .. }) in config.profiles.iter().enumerate() {
        // The name becomes each event's reportingController, which the API server validates.
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
        let valid = (1..=63).contains(&name.len())
            && name.chars().all(plain)
            && name.trim_matches(['-', '.']) == name;
        ensure!(
            valid,
            "schedulerName {name:?} must be 1 to 63 lower-case letters, digits and inner '-' or '.'"
        );
        let earlier = &config.profiles[..index];
        ensure!(
            earlier.iter().all(|other| other.scheduler_name != *name),
            "schedulerName {name:?} is used twice"
        );
    }
    Ok(())
}

/// Overrides a setting, if a value was given.
fn set<T>(setting: &mut T, value: Option<impl Into<T>>) {
    if let Some(value) = value {
        *setting = value.into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "apiVersion: berth.dev/v1\nkind: Configuration\n";

    fn parse(text: &str) -> Result<Config> {
        parse_in(Path::new(""), text)
    }

    fn error(text: &str) -> String {
        format!("{:#}", parse(text).unwrap_err())
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean =
            format!("{HEAD}profiles:\n- schedulerName: batch\n  preemption: {{stuckVictimTimeout: 5s}}\n");
        let expected = parse(&clean).unwrap();
        assert_eq!(expected.profiles[0].preemption.stuck_victim_timeout, Duration::from_secs(5));
        let json = r#"{"apiVersion": "berth.dev/v1", "kind": "Configuration",
            "profiles": [{"schedulerName": "batch", "preemption": {"stuckVictimTimeout": "5s"}}]}"#;
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        for text in [json, &windows, &format!("---\n---\n{clean}---\n")] {
            assert_eq!(parse(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn a_file_may_be_in_utf16() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text =
            format!("\u{feff}{HEAD}profiles: [{{schedulerName: a, preemption: {{maxGracePeriod: 2m}}}}]");
        std::fs::write(&file, Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
        assert_eq!(
            read(file.path()).unwrap().profiles[0].preemption.max_grace_period,
            Some(Duration::from_secs(120))
        );
    }

    #[test]
    fn mistakes_are_named() {
        let no_grace = format!("{HEAD}profiles: [{{schedulerName: a, preemption: {{maxGracePeriod: 0s}}}}]");
        assert!(error(&no_grace).contains("maxGracePeriod: expected at least 1s"));
        assert!(
            error(&format!("{HEAD}profiles: [{{schedulerName: a, premption: {{}}}}]")).contains("premption")
        );
        assert!(error("apiVersion: berth.dev/v9\nkind: Configuration").contains("berth.dev/v1"));
        assert!(
            error(&format!("{HEAD}profiles: [{{schedulerName: a}}, {{schedulerName: a}}]")).contains("twice")
        );
        assert!(error(&format!("{HEAD}profiles: [{{schedulerName: A_}}]")).contains("\"A_\""));
    }

    #[test]
    fn the_node_selector_comes_from_the_file_unless_a_flag_gives_one() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("{HEAD}nodeSelector: pool=gpu,!spot")).unwrap();
        let requirements = |flag: Option<&str>| {
            let node_selector = flag.map(|text| parse_selector(text).unwrap());
            let flags = Flags { config: vec![file.path().into()], node_selector, ..Flags::default() };
            flags.load().unwrap().node_selector.0.len()
        };
        assert_eq!([None, Some("pool=cpu"), Some("")].map(requirements), [2, 1, 0]);
        assert!(error(&format!("{HEAD}nodeSelector: pool in gpu")).starts_with("nodeSelector: "));
    }

    #[test]
    fn instances_with_different_names_share_no_profile() {
        let load =
            |name: &str| Flags { scheduler_name: Some(name.into()), ..Flags::default() }.load().unwrap();
        assert_eq!(load("batch").profiles, [Profile::named("batch")]);
        assert_eq!(load("berth-autopilot").profiles, Config::default().profiles[1..]);
    }

    #[test]
    fn a_rules_file_is_found_beside_the_configuration_and_checked() {
        let folder = tempfile::tempdir().unwrap();
        let text = format!(
            "{HEAD}profiles: [{{schedulerName: a, requestRules: {{bursting: false, rules: r.yaml}}}}]"
        );
        let load = |rules: &str| {
            std::fs::write(folder.path().join("r.yaml"), rules).unwrap();
            std::fs::write(folder.path().join("berth.yaml"), &text).unwrap();
            read(&folder.path().join("berth.yaml"))
        };
        let rules = load(berth_requests::BUILTIN).unwrap().profiles.remove(0).request_rules.unwrap();
        assert_eq!((rules.bursting, rules.tables.as_deref()), (false, Some(berth_requests::BUILTIN)));
        assert!(format!("{:#}", load("nonsense: 1").unwrap_err()).contains("r.yaml"));
    }

    #[test]
    fn a_flag_overrides_the_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(
            &file,
            format!("{HEAD}profiles: [{{schedulerName: a, preemption: {{enabled: true}}}}]"),
        )
        .unwrap();
        let flags = Flags { config: vec![file.path().into()], disable_preemption: true, ..Flags::default() };
        assert!(!flags.load().unwrap().profiles[0].preemption.enabled);
    }
}
