//! The text that a number or a boolean stands for, where a feature takes strings.

use std::borrow::Cow;

use crate::fault::{Result, fault};
use crate::floats::{Width, is_integral, spell_fraction};
use crate::value::{Value, exact_integer};

/// Enough for any integer of 1024 bits.
const MOST_SPELT_DIGITS: usize = 309;

/// A string. Numbers and booleans mean their plain spelling: `12` and `12.0` are "12", and `true` is "true".
#[inline(always)]
pub fn spell(value: Value<'_>) -> Result<Cow<'_, str>> {
    Ok(match value {
        Value::Str(text) => text.into(),
        Value::Bool(flag) => if flag { "true" } else { "false" }.into(),
        Value::Int(whole) => whole.to_string().into(),
        Value::BigInt(digits) if digits.trim_start_matches('-').len() <= MOST_SPELT_DIGITS => digits.into(),
        Value::Float(number, _) if is_integral(number) => match exact_integer(value) {
            Some(whole) => whole.to_string().into(),
            None => return fault!("rounded_id", value),
        },
        Value::Float(number, width) if number.is_finite() => spell_fraction(number, width).into(),
        Value::InvalidStr(_) => return fault!("broken_string", value),
        _ => return fault!("not_a_string", value),
    })
}

/// The number that `12.0` spells. One gap makes a data frame write a whole column of codes that way.
pub fn float_spelt_code(text: &str) -> Option<Value<'static>> {
    let (integer, zeros) = text.ends_with('0').then(|| text.split_once('.'))??;
    let digits = integer.strip_prefix('-').unwrap_or(integer);
    let is_code = (digits == "0" || !digits.starts_with('0'))
        && !digits.is_empty()
        && digits.bytes().all(|digit| digit.is_ascii_digit())
        && zeros.bytes().all(|digit| digit == b'0');
    is_code.then(|| Some(Value::Float(text.parse().ok()?, Width::Double)))?
}

/// Whether it is written as `1.234`, which is 1234 where decimals follow a comma.
pub fn may_group_thousands(text: &str) -> bool {
    text.strip_prefix(['-', '+']).unwrap_or(text).split_once('.').is_some_and(|(first, last)| {
        let are_digits = first.bytes().chain(last.bytes()).all(|byte| byte.is_ascii_digit());
        are_digits && (1..=3).contains(&first.len()) && !first.starts_with('0') && last.len() == 3
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fractions_are_spelt_as_python_spells_them() {
        assert_eq!(spell_fraction(0.0001, Width::Double), "0.0001");
        assert_eq!(spell_fraction(831_969_332_402_152.0 + 0.25, Width::Double), "831969332402152.2");
        assert_eq!(spell_fraction(-0.000015, Width::Double), "-1.5e-05");
        assert_eq!(spell_fraction(Width::Single.round(0.1), Width::Single), "0.1");
        assert_eq!(spell_fraction(Width::Half.round(0.1), Width::Half), "0.1");
    }
}
