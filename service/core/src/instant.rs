//! A date and time, in any of its spellings, as whole seconds since 1970 in UTC.

use std::borrow::Cow;

use jiff::civil::{DateTime, Time, date};
use jiff::fmt::temporal::Pieces;

use crate::element::parse_decimal;
use crate::fault::{Result, fault};
use crate::text::strip;
use crate::value::{Value, Width};

/// As seconds this would be the year 5138, and as milliseconds it is 1973.
const MILLISECONDS_FROM: f64 = 1e11;
const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
/// The years 1 to 9999.
const SECONDS: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;

/// A fraction of a second is dropped, towards the past.
pub fn read(value: Value<'_>) -> Result<i64> {
    let seconds = match value {
        Value::Int(whole) => since_epoch(whole as f64),
        Value::Float(number, width) if width != Width::Double && number.abs() >= width.exact_below() => {
            return fault!("rounded_time", value);
        }
        Value::Float(number, _) => since_epoch(number),
        Value::Str(text) | Value::BigInt(text) => match parse_decimal(strip(text)) {
            Some(number) => since_epoch(number),
            None => parse_iso(strip(text)).map_or_else(|| fault!("not_a_time", value), Ok)?,
        },
        _ => return fault!("not_a_time", value),
    };
    if SECONDS.contains(&seconds) { Ok(seconds) } else { fault!("time_range", value) }
}

fn since_epoch(number: f64) -> i64 {
    (if number.abs() < MILLISECONDS_FROM { number } else { number / 1000.0 }).floor() as i64
}

fn parse_iso(text: &str) -> Option<i64> {
    let text = without_gap(text);
    let pieces = Pieces::parse(&*text).ok()?;
    let offset = match pieces.to_numeric_offset() {
        Some(offset) => offset.seconds(),
        None if pieces.time_zone_annotation().is_some() => return None,
        None => 0,
    };
    let time = pieces.time().unwrap_or(Time::midnight()).with().subsec_nanosecond(0).build().ok()?;
    Some(pieces.date().to_datetime(time).duration_since(EPOCH).as_secs() - i64::from(offset))
}

/// Databases write ` UTC` or ` +0100` after the time, with a space that ISO 8601 lacks.
fn without_gap(text: &str) -> Cow<'_, str> {
    match text.rsplit_once(' ') {
        Some((time, "UTC" | "Z")) => format!("{time}Z").into(),
        Some((time, offset)) if offset.starts_with(['+', '-']) => format!("{time}{offset}").into(),
        _ => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(text: &str) -> std::result::Result<i64, &'static str> {
        read(Value::Str(text)).map_err(|fault| fault.code)
    }

    #[test]
    fn fractions_go_towards_the_past_on_both_sides_of_1970() {
        for text in ["1969-12-31T23:59:59.5", "-0.5", "1970-01-01 00:59:59.999 +0100"] {
            assert_eq!(seconds(text), Ok(-1), "{text}");
        }
    }

    #[test]
    fn a_zone_needs_its_offset() {
        assert_eq!(seconds("1970-01-01T01:00+01:00[Europe/Paris]"), Ok(0));
        assert_eq!(seconds("1970-01-01T01:00[Europe/Paris]"), Err("not_a_time"));
    }
}
