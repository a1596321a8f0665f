//! Parsers for a setting's text. Each error says what was expected.

use std::time::Duration;

pub fn number(text: &str, least: f64, most: f64) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| format!("a number from {least} to {most}"))
}

pub fn rate(text: &str) -> Result<f64, String> {
    number(text, 1.0, 1e9).ok().filter(|&rate| rate > 1.0).ok_or_else(|| "a number above 1".into())
}

pub fn count(text: &str, least: usize, most: usize) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (least..=most).contains(count));
    count.ok_or_else(|| format!("a whole number from {least} to {most}"))
}

pub fn scale(text: &str, least: usize) -> Result<u32, String> {
    count(text, least, 1_000_000).map(|count| count as u32)
}

/// The bounds are in seconds.
pub fn duration(text: &str, least: u64, most: u64) -> Result<Duration, String> {
    let [least, most] = [least, most].map(Duration::from_secs);
    let span = humantime::parse_duration(text).ok().filter(|span| (least..=most).contains(span));
    let [least, most] = [least, most].map(humantime::format_duration);
    span.ok_or_else(|| format!("a duration such as 1m30s, from {least} to {most}"))
}

pub fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let chosen = choices.iter().find(|(name, _)| *name == text).map(|&(_, value)| value);
    chosen.ok_or_else(|| choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" or "))
}

/// Normalizes a host as requests are matched. A `.svc` name is refused, since it belongs to the Deployment it names.
pub fn host(text: &str) -> Option<String> {
    let host = text.trim().trim_end_matches('.').to_ascii_lowercase();
    let is_label = |label: &str| {
        !label.is_empty() && label != "svc" && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    (host.len() <= 253 && host.split('.').all(is_label)).then_some(host)
}
