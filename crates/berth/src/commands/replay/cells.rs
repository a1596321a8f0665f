//! Numbers, times and durations as people, spreadsheets and accounting tools write them.

use std::time::Duration;

use berth_core::model::Quantity;
use jiff::{Timestamp, civil::DateTime, tz::Offset};

/// A hundred years, which keeps every sum of times within range.
const MAX_SECONDS: f64 = 3.2e9;

/// When a job was submitted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    /// For a date, since the Unix epoch.
    pub seconds: f64,
    pub is_date: bool,
}

fn expected(what: &str, text: &str) -> String {
    format!("expected {what}, found {:?}", text.chars().take(40).collect::<String>())
}

fn seconds(text: &str) -> Option<f64> {
    text.parse().ok().filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds))
}

/// A date with no offset is taken as UTC.
pub fn moment(text: &str) -> Result<Moment, String> {
    let civil = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let of_date = || Some(text.parse::<Timestamp>().ok().or_else(civil)?.as_millisecond() as f64 / 1000.0);
    let moment = match text.parse::<f64>() {
        Ok(_) => seconds(text).map(|seconds| Moment { seconds, is_date: false }),
        Err(_) => of_date()
            .filter(|it| (0.0..=MAX_SECONDS).contains(it))
            .map(|seconds| Moment { seconds, is_date: true }),
    };
    moment
        .or_else(|| Some(Moment { seconds: duration(text).ok()?.as_secs_f64(), is_date: false }))
        .ok_or_else(|| expected("seconds, or a time such as 2026-03-01 14:30:00", text))
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let in_words = || Some(humantime::parse_duration(text).ok()?.as_secs_f64());
    let length = seconds(text).or_else(|| on_a_clock(text)).or_else(in_words).filter(|&it| it <= MAX_SECONDS);
    let length = length.map(|seconds| Duration::from_millis((seconds * 1000.0).round() as u64));
    length.ok_or_else(|| expected("seconds, or a duration such as 1h30m, 01:30:00 or 2-01:30:00", text))
}

/// Slurm's `[days-]hours:minutes:seconds`. Two numbers are refused: to Slurm they are minutes and seconds, and to a
/// spreadsheet hours and minutes.
fn on_a_clock(text: &str) -> Option<f64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let parts: Vec<_> = [days].into_iter().chain(clock.split(':')).map(seconds).collect::<Option<_>>()?;
    let [days, hours, minutes, seconds] = parts[..] else { return None };
    Some(((days * 24.0 + hours) * 60.0 + minutes) * 60.0 + seconds)
}

/// A spreadsheet may write 8 as `8.0`.
pub fn whole(text: &str, min: i32, max: i32) -> Result<i32, String> {
    let number =
        text.parse::<f64>().ok().filter(|it| it.fract() == 0.0 && (min.into()..=max.into()).contains(it));
    number
        .map(|number| number as i32)
        .ok_or_else(|| expected(&format!("a whole number from {min} to {max}"), text))
}

pub fn quantity(text: &str) -> Result<Quantity, String> {
    let quantity = text.parse::<Quantity>().ok().filter(|quantity| quantity.millis() >= 0);
    quantity.ok_or_else(|| expected("a quantity such as 2, 500m or 64Gi", text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_in_each_notation() {
        for text in ["5400", "5400.0", "5.4e3", "1h30m", "1h 30m", "90min", "01:30:00", "0-01:30:00"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(5400)), "{text}");
        }
        assert_eq!(duration("2-00:00:01"), Ok(Duration::from_secs(172_801)));
        for text in ["-1", "NaN", "inf", "1e30", "01:30", "1,000", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_are_seconds_or_dates() {
        for text in ["1970-01-02 00:00:10", "1970-01-02T00:00:10", "1970-01-02T01:00:10+01:00"] {
            assert_eq!(moment(text), Ok(Moment { seconds: 86_410.0, is_date: true }), "{text}");
        }
        assert_eq!(moment("20260301"), Ok(Moment { seconds: 20_260_301.0, is_date: false }));
        assert_eq!(moment("1h"), Ok(Moment { seconds: 3600.0, is_date: false }));
        assert!(moment("03/01/2026").is_err());
    }
}
