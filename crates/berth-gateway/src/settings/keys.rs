//! Every setting: its names, the values that it takes, and how annotations and the configuration file set it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    Annotations, DEFAULT_UTILIZATION, Defaults, HARD_LIMIT, HOSTS, MAX_HOSTS, Metric, PREFIX, Settings,
    values::{count, duration, host, number, one_of, rate, scale},
};

const HOUR: u64 = 3600;

struct Key {
    /// Its key in the configuration file.
    in_file: Option<&'static str>,
    /// Its annotations, the current spelling first. A name with no slash takes Knative's prefix.
    names: &'static [&'static str],
    /// The error says what was expected.
    set: fn(&mut Settings, &str) -> Result<(), String>,
}

impl Key {
    fn annotations(&self) -> impl Iterator<Item = String> {
        let prefix = |name: &str| if name.contains('/') { "" } else { PREFIX };
        self.names.iter().map(move |name| format!("{}{name}", prefix(name)))
    }
}

/// The annotations for a setting, the current spelling first. `name` is that spelling without its prefix.
pub fn spellings(name: &str) -> impl Iterator<Item = String> {
    let is_named = |key: &&Key| key.names.first().and_then(|first| first.rsplit('/').next()) == Some(name);
    KEYS.iter().find(is_named).into_iter().flat_map(Key::annotations)
}

/// Whether the configuration file has a key of this name.
pub fn is_in_file(name: &str) -> bool {
    KEYS.iter().any(|key| key.in_file == Some(name))
}

/// Names the first annotation that has Knative's prefix and is unknown, or is nearly one of berth's.
pub fn misspelling(annotations: &Annotations) -> Option<String> {
    const MOST_EDITS: usize = 2;
    let known = || KEYS.iter().flat_map(Key::annotations);
    let bare = |name: &str| name.rsplit('/').next().unwrap_or(name).replace(['-', '_'], "").to_lowercase();
    annotations.keys().filter(|&name| !known().any(|it| it == *name)).find_map(|name| {
        let distances = known().map(|it| (strsim::osa_distance(&bare(name), &bare(&it)), it));
        let (edits, nearest) = distances.min_by_key(|(edits, _)| *edits)?;
        (name.starts_with(PREFIX) || edits <= MOST_EDITS)
            .then(|| format!("{name}: no such annotation; the nearest is {nearest}"))
    })
}

/// `key in the file, [annotations], field = how its text is read`
macro_rules! key {
    ($in_file:expr, $names:expr, $field:ident = $read:expr) => {
        Key {
            in_file: $in_file,
            names: &$names,
            set: |settings, text| {
                let read: fn(&str) -> Result<_, String> = $read;
                read(text).map(|value| settings.$field = value)
            },
        }
    };
}

#[rustfmt::skip]
const KEYS: &[Key] = &[
    key!(None, ["class"], foreign_class = |text| Ok((text != "kpa.autoscaling.knative.dev").then(|| text.into()))),
    Key { in_file: None, names: &["metric"], set: set_metric },
    key!(None, ["target"], target = |text| number(text, 0.01, 1e9).map(Some)),
    key!(Some("container-concurrency-target-default"), [],
        default_concurrency_target = |text| number(text, 0.01, 1e9)),
    key!(Some("requests-per-second-target-default"), [], default_rps_target = |text| number(text, 0.01, 1e9)),
    key!(None, ["target-utilization-percentage", "targetUtilizationPercentage"],
        target_utilization_percentage = |text| number(text, 1.0, 100.0)),
    // Knative's file also takes a fraction.
    key!(Some("container-concurrency-target-percentage"), [], target_utilization_percentage =
        |text| number(text, 0.01, 100.0).map(|share| if share <= 1.0 { 100.0 * share } else { share })),
    key!(Some("container-concurrency"), [HARD_LIMIT], container_concurrency = |text| count(text, 0, 1000)),

    key!(Some("min-scale"), ["min-scale", "minScale"], min_scale = |text| scale(text, 0)),
    key!(Some("max-scale"), ["max-scale", "maxScale"], max_scale = |text| scale(text, 0)),
    key!(Some("initial-scale"), ["initial-scale", "initialScale"], initial_scale = |text| scale(text, 0).map(Some)),
    key!(None, ["activation-scale", "activationScale"], activation_scale = |text| scale(text, 1)),

    key!(Some("stable-window"), ["window"], window = |text| duration(text, 6, HOUR)),
    key!(None, ["metric-aggregation-algorithm", "metricAggregationAlgorithm"], weighs_recent_seconds =
        |text| one_of(text, &[("linear", false), ("weighted-exponential", true), ("weightedExponential", true)])),
    key!(Some("panic-window-percentage"), ["panic-window-percentage", "panicWindowPercentage"],
        panic_window_percentage = |text| number(text, 1.0, 100.0)),
    key!(Some("panic-threshold-percentage"), ["panic-threshold-percentage", "panicThresholdPercentage"],
        panic_threshold_percentage = |text| number(text, 110.0, 1000.0)),
    // This says when Knative's activator may leave the path. The gateway never does, which serves any value.
    Key { in_file: None, names: &["target-burst-capacity", "targetBurstCapacity"],
        set: |_, text| number(text, -1.0, 1e9).map(drop) },
    key!(Some("max-scale-up-rate"), ["max-scale-up-rate"], max_scale_up_rate = rate),
    key!(Some("max-scale-down-rate"), ["max-scale-down-rate"], max_scale_down_rate = rate),
    key!(Some("scale-down-delay"), ["scale-down-delay", "scaleDownDelay"],
        scale_down_delay = |text| duration(text, 0, HOUR)),
    key!(Some("enable-scale-to-zero"), ["enable-scale-to-zero"],
        enable_scale_to_zero = |text| one_of(text, &[("true", true), ("false", false)])),
    key!(Some("scale-to-zero-grace-period"), ["scale-to-zero-grace-period"],
        scale_to_zero_grace_period = |text| duration(text, 0, 24 * HOUR)),
    key!(Some("scale-to-zero-pod-retention-period"),
        ["scale-to-zero-pod-retention-period", "scaleToZeroPodRetentionPeriod"],
        scale_to_zero_pod_retention_period = |text| duration(text, 0, HOUR)),

    Key { in_file: None, names: &[HOSTS], set: check_hosts },
    key!(None, ["berth.dev/port"], port = |text| Ok(Some(text.into()))),
    key!(None, ["berth.dev/protocol"], h2c = |text| one_of(text, &[("http1", false), ("h2c", true)]).map(Some)),
    key!(Some("queue-length"), ["berth.dev/queue-length"], queue_length = |text| count(text, 1, 10_000)),
    key!(Some("request-timeout"), ["berth.dev/request-timeout"], request_timeout = |text| duration(text, 1, HOUR)),
    key!(Some("header-timeout"), [], header_timeout = |text| duration(text, 1, HOUR)),
    key!(Some("keep-alive-timeout"), [], keep_alive_timeout = |text| duration(text, 1, 24 * HOUR)),
    key!(Some("idle-timeout"), [], idle_timeout = |text| duration(text, 1, 24 * HOUR)),
];

/// Another class of autoscaler has metrics of its own, so its metric is not checked.
fn set_metric(settings: &mut Settings, text: &str) -> Result<(), String> {
    if settings.foreign_class.is_none() {
        settings.metric = one_of(text, &[("concurrency", Metric::Concurrency), ("rps", Metric::Rps)])?;
    }
    // As in Knative, the file's percentage is for concurrency alone.
    if settings.metric == Metric::Rps {
        settings.target_utilization_percentage = DEFAULT_UTILIZATION;
    }
    Ok(())
}

/// Hosts are only checked here. They are kept outside the settings, so that they outlast an invalid annotation.
fn check_hosts(_: &mut Settings, text: &str) -> Result<(), String> {
    let hosts: Vec<_> = text.split(',').filter(|name| !name.trim().is_empty()).map(host).collect();
    if hosts.len() > MAX_HOSTS || hosts.contains(&None) {
        return Err(format!(
            "up to {MAX_HOSTS} host names, with commas between them and no port or \".svc\""
        ));
    }
    Ok(())
}

impl Settings {
    /// Applies annotations to the defaults. An earlier map in `places` wins, in whichever spelling. The error
    /// names the annotation.
    pub fn annotated(defaults: &Defaults, places: &[&Annotations]) -> Result<Self, String> {
        let mut settings = defaults.0.clone();
        for key in KEYS {
            let spellings =
                places.iter().flat_map(|place| key.annotations().map(|name| place.get_key_value(&name)));
            if let Some((name, value)) = spellings.flatten().next() {
                (key.set)(&mut settings, value.trim()).map_err(|problem| complaint(name, value, &problem))?;
            }
        }
        settings.check().map_err(|problem| format!("{PREFIX}{problem}"))?;
        Ok(settings)
    }
}

impl TryFrom<BTreeMap<String, Value>> for Defaults {
    type Error = String;

    fn try_from(written: BTreeMap<String, Value>) -> Result<Self, String> {
        let mut settings = Settings::default();
        for (name, value) in written {
            let key = KEYS.iter().find(|key| key.in_file == Some(&name));
            let key = key.ok_or_else(|| format!("gateway: unknown key {name:?}"))?;
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            (key.set)(&mut settings, &text)
                .map_err(|problem| complaint(&format!("gateway.{name}"), &text, &problem))?;
        }
        settings.check().map_err(|problem| format!("gateway.{problem}"))?;
        Ok(Self(settings))
    }
}

fn complaint(name: &str, value: &str, problem: &str) -> String {
    format!("{name}: expected {problem}, found {:?}", &value[..value.floor_char_boundary(80)])
}
