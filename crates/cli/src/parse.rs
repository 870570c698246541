//! Values of flags, as people type them. Each function is a clap `value_parser`.

use std::time::Duration;

use bytesize::Unit;
use chrono::{DateTime, Datelike};
use serde::de::DeserializeOwned;
use serde::de::value::StrDeserializer;
use wadi_api::fetch::Position;
use wadi_api::limits::{LEASE_MS, TIMESTAMP_MAX};
use wadi_core::env::{Clock, SystemClock};

/// Smaller numbers are seconds or offsets typed by mistake: as milliseconds they would all mean "from the start".
const MILLISECONDS_LEAST: i64 = 100_000_000_000;

pub fn now_ms() -> i64 {
    SystemClock.now_ms()
}

/// `250ms`, `90s`, `1h30m`, `7d`.
pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration.as_millis() <= TIMESTAMP_MAX as u128 => Ok(duration),
        Ok(_) => Err("that is too long".into()),
        Err(_) => Err("a duration needs a unit, as in 250ms, 90s, 1h30m or 7d".into()),
    }
}

/// How long a member or a worker may be silent.
pub fn lease(text: &str) -> Result<Duration, String> {
    let lease = duration(text)?;
    LEASE_MS.contains(&(lease.as_millis() as u64)).then_some(lease).ok_or_else(|| "it must be 1s to 1h".into())
}

/// A duration of up to a minute, or a bare 0.
pub fn pace(text: &str) -> Result<Duration, String> {
    let pace = duration(text)?;
    if pace.subsec_nanos() % 1_000_000 != 0 {
        return Err("a pace is a whole number of milliseconds".into());
    }
    (pace.as_millis() as u64 <= wadi_api::limits::PACE_MS).then_some(pace).ok_or_else(|| "the most is 1m".into())
}

/// `4096`, `64KiB`, `1.5 GB`.
pub fn size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = if unit.is_empty() { Some(Unit::Byte) } else { unit.trim().parse().ok() };
    // `ByteSize` itself rounds down, and would make 4.1MB a byte short.
    let bytes = number.trim().parse::<f64>().ok().zip(unit).map(|(number, unit)| number * unit);
    let bytes = bytes.filter(|bytes| (0.0..i64::MAX as f64).contains(bytes));
    bytes.map(|bytes| bytes.round() as u64).ok_or_else(|| "a size looks like 4096, 64KiB or 1.5GB".into())
}

/// A moment, in milliseconds since the epoch: a date, an RFC 3339 time, milliseconds, or a duration ago.
pub fn time(text: &str) -> Result<i64, String> {
    let text = text.trim();
    if let Ok(ms) = text.parse::<i64>() {
        let plausible = ms == 0 || (MILLISECONDS_LEAST..=TIMESTAMP_MAX).contains(&ms);
        return plausible.then_some(ms).ok_or_else(|| "a number must be milliseconds since 1970".into());
    }
    let ago = duration(text.trim_end_matches("ago").trim()).ok().map(|ago| (now_ms() - ago.as_millis() as i64).max(0));
    ago.or_else(|| calendar_time(text))
        .ok_or_else(|| "a time looks like 15m (ago), 2026-01-31, 2026-01-31T12:00:00Z or 1769860800000".into())
}

/// UTC unless it ends in an offset.
pub fn calendar_time(text: &str) -> Option<i64> {
    let text = text.trim_end_matches('Z').replacen(' ', "T", 1);
    let parse =
        |text: String| ["%FT%T%.f%z", "%FT%R%z"].iter().find_map(|form| DateTime::parse_from_str(&text, form).ok());
    let time = ["", "+0000", "T00:00+0000"].iter().find_map(|missing| parse(format!("{text}{missing}")))?;
    // A leap second counts as the second before it.
    let ms = time.timestamp() * 1000 + i64::from(time.timestamp_subsec_millis() % 1000);
    (1970..=9999).contains(&time.year()).then_some(ms.max(0))
}

/// `earliest`, `latest`, or a [`time`].
pub fn position(text: &str) -> Result<Position, String> {
    match text {
        "earliest" => Ok(Position::Earliest),
        "latest" => Ok(Position::Latest),
        _ => time(text).map(Position::Timestamp).map_err(|why| format!("give earliest, latest or a time; {why}")),
    }
}

/// A variant of one of the API's enums, by its name there.
pub fn named<T: DeserializeOwned>(text: &str) -> Result<T, serde::de::value::Error> {
    T::deserialize(StrDeserializer::new(&text.to_ascii_lowercase().replace('-', "_")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_moment_in_every_spelling() {
        let spellings = [
            "1769860800000",
            "2026-01-31T12:00:00Z",
            "2026-01-31 12:00",
            "2026-01-31T12:00:00.000Z",
            "2026-01-31T17:30:00+05:30",
            "2026-01-31T07:00-0500",
            "2026-01-31T12:00Z",
            "2026-01-31 13:00:00.000999999999+0100",
        ];
        spellings.iter().for_each(|text| assert_eq!(time(text), Ok(1_769_860_800_000), "{text}"));
        assert_eq!(time("2026-01-31"), Ok(1_769_817_600_000));
        assert_eq!(time("2016-12-31T23:59:60.5Z"), Ok(1_483_228_799_500));
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for text in
            ["1769860800", "42", "01/02/2026", "01-02-26", "2026-02-30", "2026-01-31T12:00+5", "", "東京東京東京-東京"]
        {
            assert!(time(text).is_err(), "{text}");
        }
        ["-1", "1e400", "nan", "12 parsecs", ""].iter().for_each(|text| assert!(size(text).is_err(), "{text}"));
        assert!(duration("7").is_err());
    }

    #[test]
    fn sizes_keep_binary_and_decimal_units_apart() {
        assert_eq!(["4096", "64KiB", "1.5 GB", "2m"].map(size), [4096, 65_536, 1_500_000_000, 2_000_000].map(Ok));
        assert_eq!(["1K", "1kB", "1Ki", " +1 kib ", "4.1MB"].map(size), [1000, 1000, 1024, 1024, 4_100_000].map(Ok));
    }
}
