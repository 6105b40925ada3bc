//! JSON's numbers. The usual ones are read here, and the parser reads or refuses the rest.

use jiter::Peek;

use super::Json;
use crate::digits::leading_integer;
use crate::fault::Result;
use crate::floats::Width;
use crate::value::Value;

impl<'a> Json<'a> {
    /// Consumes a number in one scan, unless it is a rare one: an integer past 64 bits, 0, NaN or not valid.
    #[inline(always)]
    pub(super) fn try_number(&mut self, peek: Peek) -> Option<Value<'a>> {
        let rest = (b'-'..=b'9').contains(&peek.into_inner()).then(|| self.rest())?;
        let (integer, length) = leading_integer(rest)?;
        let is_plain = rest[usize::from(integer < 0)] > b'0';
        let (value, length) = match rest[length..] {
            [b'.', b'0', b',' | b']', ..] if is_plain => {
                (Value::Float(i64::try_from(integer).ok()? as f64, Width::Double), length + 2)
            }
            [b'.' | b'e' | b'E', ..] => match short_decimal(rest, integer, length) {
                Some((number, length)) => (Value::Float(number, Width::Double), length),
                None => return Some(Value::Float(self.parse(|parser| parser.known_float(peek)).ok()?, Width::Double)),
            },
            _ if is_plain => (Value::Int(integer), length),
            _ => return None,
        };
        self.at += length;
        Some(value)
    }

    pub(super) fn number(&mut self, peek: Peek) -> Result<Value<'a>> {
        let start = self.at;
        self.parse(|parser| parser.known_number_bytes(peek).map(drop))?;
        let text = &self.text[start..self.at];
        Ok(if text.bytes().skip(1).all(|digit| digit.is_ascii_digit()) {
            text.parse().map_or(Value::BigInt(text), Value::Int)
        } else {
            Value::Float(text.parse().unwrap_or(f64::NAN), Width::Double)
        })
    }
}

/// The digits that `text` starts with, if JSON allows them and they are not `-0`, and the text after them.
#[inline(always)]
pub fn bare_integer(text: &[u8]) -> Option<(i128, &[u8])> {
    let (integer, length) = leading_integer(text)?;
    (text[usize::from(text[0] == b'-')] != b'0' || length == 1).then(|| (integer, &text[length..]))
}

/// As `bare_integer`, but also for `12.0` and `"12"`.
#[inline(always)]
pub fn plain_integer(text: &[u8]) -> Option<(i128, &[u8])> {
    let (is_quoted, text) = text.strip_prefix(b"\"").map_or((false, text), |inside| (true, inside));
    match bare_integer(text)? {
        (integer, after) if is_quoted => Some((integer, after.strip_prefix(b"\"")?)),
        (integer, [b'.', b'0', after @ ..]) => {
            (integer.abs() < Width::Double.exact_below() as i128).then_some((integer, after))
        }
        bare => Some(bare),
    }
}

/// The number such as `12.75` that `text` starts with, and its length. `integer` is what stands before `point`.
///
/// None if it has an exponent or over 15 digits. Up to 15, and their power of ten, are exact in an `f64`, so one
/// division rounds correctly.
#[inline(always)]
fn short_decimal(text: &[u8], integer: i128, point: usize) -> Option<(f64, usize)> {
    const MAX_DIGITS: usize = 15;
    let [b'.', fraction @ ..] = &text[point..] else { return None };
    let ((part, places), minus) = (leading_integer(fraction)?, usize::from(text[0] == b'-'));
    let is_valid = fraction[0] != b'-' && (text[minus] != b'0' || point == minus + 1);
    if !is_valid || point - minus + places > MAX_DIGITS || matches!(fraction.get(places), Some(b'e' | b'E')) {
        return None;
    }
    let scale = 10_i64.pow(places as u32);
    let size = ((integer as i64).abs() * scale + part as i64) as f64 / scale as f64;
    Some((f64::from_bits(size.to_bits() | (minus as u64) << 63), point + 1 + places))
}

/// A fast path for a flat list of `count` numbers, all written as `12` or all as `12.0`. Returns whether as `12.0`.
pub fn flat_integers(list: &[u8], count: usize) -> Option<(Vec<i64>, bool)> {
    let mut rest = list.strip_prefix(b"[")?;
    let are_floats = bare_integer(rest)?.1.starts_with(b".");
    let mut integers = Vec::with_capacity(count.min(list.len() / 2));
    while integers.len() < count {
        let (integer, after) = bare_integer(rest)?;
        integers.push(i64::try_from(integer).ok()?);
        match if are_floats { after.strip_prefix(b".0")? } else { after } {
            [b',', b' ', more @ ..] | [b',', more @ ..] => rest = more,
            [b']'] if integers.len() == count => return Some((integers, are_floats)),
            _ => break,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_decimal_has_the_bits_that_the_standard_library_reads() {
        let read = |text: &str| {
            let (integer, point) = leading_integer(text.as_bytes())?;
            short_decimal(text.as_bytes(), integer, point).map(|(number, length)| (number.to_bits(), length))
        };
        assert_eq!(read("-0.0}"), Some(((-0.0_f64).to_bits(), 4)));
        let mut digits = 1_u64;
        for _ in 0..20_000 {
            digits = digits.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let [before, after] = [digits >> 60, digits >> 56 & 15].map(|count| count as usize + 1);
            let (integer, fraction) = ((digits >> 8) % 10_u64.pow(before as u32), format!("{:020}", digits / 7));
            let text = format!("{}{integer}.{}", if digits & 256 == 0 { "" } else { "-" }, &fraction[..after]);
            let expected = (integer.to_string().len() + after <= 15).then(|| text.parse::<f64>().unwrap().to_bits());
            assert_eq!(read(&text), expected.map(|bits| (bits, text.len())), "{text}");
        }
        for text in ["1", "1.", ".5", "01.5", "-01.5", "00.5", "1.-5", "1.-0", "1.5e3", "1.5E-3", "1e3", "1.e3"] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn only_a_whole_flat_list_of_one_spelling_takes_the_fast_path() {
        assert_eq!(flat_integers(b"[0, -7,12]", 3), Some((vec![0, -7, 12], false)));
        assert_eq!(flat_integers(b"[0.0,-7.0]", 2), Some((vec![0, -7], true)));
        for list in
            ["[1]", "[1,2,3]", "[1,2.0]", "[1.0,2]", "[1.0,2.05]", "[1.0,-0.0]", "[1,2e3]", "[1,\"2\"]", "[[1,2]]"]
        {
            assert_eq!(flat_integers(list.as_bytes(), 2), None, "{list}");
        }
        assert_eq!(flat_integers(b"[1,9223372036854775808]", 2), None);
    }
}
