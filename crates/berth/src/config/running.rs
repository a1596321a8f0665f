//! The configuration that a scheduler runs with. Its leader publishes it in a ConfigMap, so that `explain`, `status` and
//! `simulate --cluster` decide as it does.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use berth_core::{
    Config, Profile,
    config::Preemption,
    model::{LabelSelector, Operator, Requirement},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The key within the ConfigMap.
pub const KEY: &str = "running.json";
const API_VERSION: &str = "berth.dev/v1";

/// A configuration file with every setting written out, and the rules files that it names.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Published {
    api_version: String,
    configuration: Value,
    files: BTreeMap<String, String>,
}

pub fn config_map(config: &Config) -> String {
    format!("{}-running", config.instance())
}

pub fn to_text(config: &Config) -> String {
    let Config { profiles, node_selector, derive_gangs, topology_levels, reclaim, adopt_all: _, caches: _ } =
        config;
    let rules = |profile: &Profile| {
        Some((rules_file(profile)?, profile.request_rules.as_ref()?.tables.as_deref()?.into()))
    };
    let configuration = json!({
        "apiVersion": API_VERSION,
        "kind": "Configuration",
        "nodeSelector": selector(node_selector),
        "deriveGangs": derive_gangs,
        "topology": {"levels": topology_levels},
        "reclaim": reclaim,
        "profiles": Value::from_iter(profiles.iter().map(profile)),
    });
    let files = profiles.iter().filter_map(rules).collect();
    json!(Published { api_version: API_VERSION.into(), configuration, files }).to_string()
}

pub fn parse(text: &str) -> Result<Config> {
    let Published { api_version, configuration, files } = serde_json::from_str(text)?;
    ensure!(api_version == API_VERSION, "this berth reads the format {API_VERSION} only");
    let read = |path: &Path| files.get(&*path.to_string_lossy()).cloned().context("not published");
    super::parse(&configuration.to_string(), &read)
}

/// Every field is named, so that a new setting does not compile until it is published.
fn profile(profile: &Profile) -> Value {
    #[rustfmt::skip]
    let Profile {
        scheduler_name, placement, fillers_below, reserve_after, reservation_timeout, backfill, consolidate,
        max_consolidation_loss, gang_timeout, preemption: settings, request_rules,
    } = profile;
    let deadline = |limit: &Option<Duration>| limit.as_ref().map_or("never".into(), span);
    json!({
        "schedulerName": scheduler_name,
        "placement": placement,
        "fillersBelow": fillers_below,
        "reserveAfter": deadline(reserve_after),
        "reservationTimeout": span(reservation_timeout),
        "backfill": backfill,
        "consolidate": consolidate,
        "maxConsolidationLoss": max_consolidation_loss,
        "gangTimeout": deadline(gang_timeout),
        "preemption": preemption(settings),
        "requestRules": request_rules.as_ref().map(|rules| json!({"bursting": rules.bursting, "rules": rules_file(profile)})),
    })
}

fn preemption(settings: &Preemption) -> Value {
    #[rustfmt::skip]
    let Preemption {
        enabled, strict_budgets, stuck_victim_timeout, max_grace_period, min_runtime, delay, max_evictions_per_minute,
        max_remote_victims, honor_do_not_preempt, fence_timeout,
    } = settings;
    json!({
        "enabled": enabled,
        "disruptionBudgets": if *strict_budgets { "strict" } else { "prefer" },
        "stuckVictimTimeout": span(stuck_victim_timeout),
        "maxGracePeriod": max_grace_period.as_ref().map(span),
        "minRuntime": span(min_runtime),
        "delay": span(delay),
        "maxEvictionsPerMinute": max_evictions_per_minute,
        "maxRemoteVictims": max_remote_victims,
        "honorDoNotPreempt": honor_do_not_preempt,
        "fence": fence_timeout.is_some(),
        "fenceTimeout": fence_timeout.as_ref().map(span),
    })
}

fn rules_file(profile: &Profile) -> Option<String> {
    profile.request_rules.as_ref()?.tables.as_ref().map(|_| format!("{}.yaml", profile.scheduler_name))
}

fn span(duration: &Duration) -> String {
    humantime::format_duration(*duration).to_string()
}

fn selector(selector: &LabelSelector) -> String {
    let written = |Requirement { key, operator, values }: &Requirement| match (operator, values.join(",")) {
        (Operator::In, values) => format!("{key} in ({values})"),
        (Operator::NotIn, values) => format!("{key} notin ({values})"),
        (Operator::Exists, _) => key.to_string(),
        (Operator::DoesNotExist, _) => format!("!{key}"),
        (Operator::Gt, value) => format!("{key}>{value}"),
        (Operator::Lt, value) => format!("{key}<{value}"),
    };
    selector.0.iter().map(written).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_setting_comes_back_as_it_was_published() {
        let text = "{apiVersion: berth.dev/v1, kind: Configuration, nodeSelector: 'a=b,c notin (d,e),f,!g,h>1,i<2,j=',
            deriveGangs: true, topology: {levels: [block, rack]}, reclaim: share, profiles: [{schedulerName: plain}, {
            schedulerName: tuned, placement: pack, fillersBelow: 5, reserveAfter: never, reservationTimeout: 90s,
            backfill: any, consolidate: true, maxConsolidationLoss: 3, gangTimeout: 1500ms,
            requestRules: {bursting: false, rules: mine.yaml}, preemption: {enabled: false, disruptionBudgets: strict,
            stuckVictimTimeout: 1m, maxGracePeriod: 2m, minRuntime: 45days, delay: 4s, maxEvictionsPerMinute: 5,
            maxRemoteVictims: 6, honorDoNotPreempt: true, fence: false}}]}";
        for config in [Config::default(), crate::config::parse(text, &|_| Ok("rules".into())).unwrap()] {
            assert_eq!(parse(&to_text(&config)).unwrap(), config);
        }
    }
}
