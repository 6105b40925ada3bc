//! A date and time, in any of its spellings, as whole seconds since 1970 in UTC.

use std::borrow::Cow;

use jiff::civil::{DateTime, Time, date};
use jiff::fmt::temporal::Pieces;

use crate::fault::{Result, fault};
use crate::floats::{Width, parse_decimal};
use crate::text::strip;
use crate::value::Value;

/// As seconds this would be the year 5138, and as milliseconds it is 1973.
const MILLISECONDS_FROM: f64 = 1e11;
const DAY_MS: i64 = 86_400_000;
const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
/// The years 1 to 9999.
const SECONDS: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;

/// A fraction of a second is dropped, towards the past.
pub fn read(value: Value<'_>) -> Result<i64> {
    let seconds = match value {
        Value::Int(whole) => read_number(whole as f64),
        Value::Float(number, width) if width != Width::Double && number.abs() >= width.exact_below() => {
            return fault!("rounded_time", value);
        }
        Value::Float(number, _) => read_number(number),
        Value::Str(text) | Value::BigInt(text) => match parse_decimal(strip(text)) {
            Some(number) => read_number(number),
            None => parse_iso(strip(text)).or_else(|| parse_iso(&year_first_as_iso(strip(text))?)),
        },
        _ => None,
    };
    let Some(seconds) = seconds else { return fault!("not_a_time", value) };
    if SECONDS.contains(&seconds) { Ok(seconds) } else { fault!("time_range", value) }
}

/// A count since 1970, unless its digits spell a date: as a count, 20250304 would be in August 1970.
fn read_number(number: f64) -> Option<i64> {
    let whole = number as i64;
    let with_clock = |digits: i64| parse_iso(&format!("{}T{:06}", digits / 1_000_000, digits % 1_000_000));
    match whole {
        _ if whole as f64 != number => Some(since_epoch(number)),
        // No date ends in 00, and every midnight does, such as that of a birthday in 1970.
        19_000_101..=21_991_231 | 99_991_231 if whole % 100 != 0 => parse_iso(&whole.to_string()),
        19_000_101_000_000..=21_991_231_235_959 | 99_991_231_000_000..=99_991_231_235_959 => with_clock(whole),
        // A date with its hour and minute, or milliseconds in 1976: either may be meant.
        190_001_010_000..=219_912_312_359 if whole % DAY_MS != 0 && with_clock(whole * 100).is_some() => None,
        _ => Some(since_epoch(number)),
    }
}

/// Spreadsheets write `2025/3/4 9:30` or `2025.03.04`. No country puts the day between the year and the month.
#[cold]
fn year_first_as_iso(text: &str) -> Option<String> {
    let (day, clock) = text.split_once([' ', 'T']).unwrap_or((text, "00:00"));
    let [year, month, day] = day.split(['-', '/', '.']).collect::<Vec<_>>()[..] else { return None };
    let (hour, rest) = clock.split_once(':')?;
    (year.len() == 4 && !hour.is_empty()).then(|| format!("{year}-{month:0>2}-{day:0>2}T{hour:0>2}:{rest}"))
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
    fn digits_that_spell_a_date_are_no_count() {
        assert_eq!(seconds("19700102"), Ok(86_400));
        assert_eq!(seconds("19700102000001"), Ok(86_401));
        assert_eq!(seconds("19700230"), Err("not_a_time"));
        assert_eq!(seconds("19785600"), Ok(19_785_600));
    }

    #[test]
    fn a_zone_needs_its_offset() {
        assert_eq!(seconds("1970-01-01T01:00+01:00[Europe/Paris]"), Ok(0));
        assert_eq!(seconds("1970-01-01T01:00[Europe/Paris]"), Err("not_a_time"));
    }
}
