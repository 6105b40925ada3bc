//! The text that a number or a boolean stands for, where a feature takes strings.

use std::borrow::Cow;

use crate::fault::{Result, fault};
use crate::floats::{Width, is_integral};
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

/// The fewest digits that read back as this float, laid out as Python and NumPy print them.
pub fn spell_fraction(number: f64, width: Width) -> String {
    let reads_back = |text: &String| text.parse().is_ok_and(|back| width.round(back) == number);
    let rounded = |places: usize| format!("{number:.places$e}");
    let (shortest, positional_below) = match width {
        Width::Half => {
            // Below a power of two the floats lie closer, so a tie may read back only when it is rounded outwards.
            let both = |places| [rounded(places), format!("{:.places$e}", number * (1.0 + f64::EPSILON))];
            ((0..5).flat_map(both).find(reads_back).unwrap_or_default(), 1e3)
        }
        Width::Single => (format!("{:e}", number as f32), 1e6),
        Width::Double => (format!("{number:e}"), 1e16),
    };
    // Of two spellings that are equally near, Rust's shortest is the upper one, and Python's the even one.
    let digits = shortest.bytes().take_while(|byte| *byte != b'e').filter(u8::is_ascii_digit).count();
    let scientific = Some(rounded(digits.saturating_sub(1))).filter(reads_back).unwrap_or(shortest);
    let (mantissa, power) = scientific.split_once('e').unwrap_or_default();
    let power: i32 = power.parse().unwrap_or(0);
    if !(1e-4..positional_below).contains(&number.abs()) {
        return format!("{mantissa}e{power:+03}");
    }
    let (sign, digits) = (if number < 0.0 { "-" } else { "" }, mantissa.replace(['-', '.'], ""));
    match usize::try_from(power) {
        Ok(last_whole) => format!("{sign}{}.{}", &digits[..=last_whole], &digits[last_whole + 1..]),
        Err(_) => format!("{sign}0.{}{digits}", "0".repeat(power.unsigned_abs() as usize - 1)),
    }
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
