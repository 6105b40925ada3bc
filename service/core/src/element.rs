//! Single values: what each tensor element type accepts.
//!
//! A column keeps every number in 64 bits: an integer as its two's complement, and a float as an `f64`'s bits.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::digits::leading_integer;
use crate::fault::{Result, fault};
use crate::floats::{Width, is_integral, parse_decimal};
use crate::instant;
use crate::text::strip;
use crate::value::{PythonObject, Value, exact_integer};

const MAX_QUOTED_DIGITS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Element {
    Int {
        signed: bool,
        bytes: u8,
    },
    Float(Width),
    Bool,
    Str,
    /// Seconds since 1970, in an `int64` tensor.
    Time,
}

pub const INT64: Element = Element::Int { signed: true, bytes: 8 };

const NAMES: [(&str, Element); 14] = [
    ("int64", INT64),
    ("int32", Element::Int { signed: true, bytes: 4 }),
    ("int16", Element::Int { signed: true, bytes: 2 }),
    ("int8", Element::Int { signed: true, bytes: 1 }),
    ("uint64", Element::Int { signed: false, bytes: 8 }),
    ("uint32", Element::Int { signed: false, bytes: 4 }),
    ("uint16", Element::Int { signed: false, bytes: 2 }),
    ("uint8", Element::Int { signed: false, bytes: 1 }),
    ("float64", Element::Float(Width::Double)),
    ("float32", Element::Float(Width::Single)),
    ("float16", Element::Float(Width::Half)),
    ("bool", Element::Bool),
    ("string", Element::Str),
    ("datetime", Element::Time),
];

impl FromPyObject<'_, '_> for Element {
    type Error = PyErr;

    fn extract(name: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let name: &str = name.extract()?;
        let found = NAMES.iter().find(|(known, _)| *known == name);
        found.map(|(_, element)| *element).ok_or_else(|| PyValueError::new_err(format!("no element type {name}")))
    }
}

impl Element {
    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(_, known)| *known == self).map_or("", |(name, _)| name)
    }

    /// A value of any type but `Str`, which `spell` reads. `int64` also takes the unsigned spelling of its 64 bits.
    #[inline(always)]
    pub fn read(self, value: Value<'_>) -> Result<Number> {
        match self {
            Self::Int { .. } => {
                let integer = exact_integer(value).map_or_else(|| read_integer(value, self), Ok)?;
                self.fit(integer).map_or_else(|| does_not_fit(Value::Int(integer), self), Ok)
            }
            Self::Float(width) => Ok(Number { bits: read_float(value, width)?.to_bits(), negative: false }),
            Self::Time => Ok(Number { bits: instant::read(value)? as u64, negative: false }),
            Self::Bool | Self::Str => Ok(Number { bits: read_bool(value)?.into(), negative: false }),
        }
    }

    /// An integer, if this is a type of integer that holds it.
    #[inline(always)]
    pub fn fit(self, integer: i128) -> Option<Number> {
        let Self::Int { signed, bytes } = self else { return None };
        let (low, high) = range(signed, bytes);
        ((low <= integer) & (integer <= high)).then_some(Number { bits: integer as u64, negative: integer < 0 })
    }

    /// Whether the graph would get the same for both.
    pub fn same(self, one: u64, other: u64) -> bool {
        match self {
            Self::Float(width) => width.round(f64::from_bits(one)) == width.round(f64::from_bits(other)),
            _ => one == other,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Number {
    pub bits: u64,
    /// An integer that was written with a minus sign.
    pub negative: bool,
}

#[inline]
fn range(signed: bool, bytes: u8) -> (i128, i128) {
    let unsigned_max = i128::from(u64::MAX >> (64 - 8 * bytes));
    match (signed, bytes) {
        (true, 8) => (i64::MIN.into(), unsigned_max),
        (true, _) => (-(unsigned_max >> 1) - 1, unsigned_max >> 1),
        (false, _) => (0, unsigned_max),
    }
}

#[cold]
fn does_not_fit<T>(value: Value<'_>, element: Element) -> Result<T> {
    match element {
        Element::Int { signed, bytes } if element != INT64 => {
            let (low, high) = range(signed, bytes);
            fault!("integer_range", value, element.name(), Value::Int(low), Value::Int(high))
        }
        _ => fault!("id_range", value),
    }
}

fn read_integer(value: Value<'_>, element: Element) -> Result<i128> {
    match value {
        Value::Str(text) => match leading_integer(text.as_bytes()) {
            Some((integer, length)) if length == text.len() => Ok(integer),
            _ => parse_integer(text, element),
        },
        Value::Float(number, _) if is_integral(number) => fault!("rounded_id", value),
        Value::BigInt(_) => does_not_fit(value, element),
        Value::PythonObject(PythonObject { integer: Some(integer), .. }) => Ok(*integer),
        _ => fault!("not_an_id", value),
    }
}

/// Also ` +12 ` and `12.00`.
fn parse_integer(sent: &str, element: Element) -> Result<i128> {
    let text = strip(sent);
    let (integer_part, fraction) =
        text.split_once('.').map_or((text, None), |(integer_part, rest)| (integer_part, Some(rest)));
    let digits = integer_part.strip_prefix(['+', '-']).unwrap_or(integer_part);
    let is_integer = (1..=MAX_QUOTED_DIGITS).contains(&digits.len())
        && digits.bytes().all(|digit| digit.is_ascii_digit())
        && fraction.is_none_or(|zeros| zeros.bytes().all(|digit| digit == b'0'));
    let through_float = fraction.is_some() || !is_integer;
    if through_float && parse_decimal(text).is_some_and(|number| number.abs() >= Width::Double.exact_below()) {
        return fault!("rounded_id", sent);
    }
    if !is_integer {
        return fault!("not_an_id", sent);
    }
    integer_part.parse().or_else(|_| does_not_fit(Value::BigInt(integer_part), element))
}

#[inline]
fn read_float(value: Value<'_>, width: Width) -> Result<f64> {
    let number = match value {
        Value::Float(number, _) | Value::PythonObject(&PythonObject { number: Some(number), .. }) => number,
        Value::Int(integer) => i64::try_from(integer).map_or_else(|_| integer as f64, |small| small as f64),
        Value::Str(text) | Value::BigInt(text) => parse_decimal(strip(text)).unwrap_or(f64::NAN),
        _ => f64::NAN,
    };
    // Up to half a step above the largest value still rounds to it.
    let (largest, overflow) = match width {
        Width::Half => (65_504.0, 65_520.0),
        Width::Single => (f32::MAX.into(), f64::from(f32::MAX) + (1u128 << 103) as f64),
        Width::Double => (f64::MAX, f64::INFINITY),
    };
    if number.abs() < overflow {
        Ok(number)
    } else if number.is_nan() {
        fault!("not_a_number", value)
    } else {
        fault!("float_range", value, Element::Float(width).name(), Value::Float(largest, width))
    }
}

fn read_bool(value: Value<'_>) -> Result<bool> {
    let says = |word: &str| matches!(value, Value::Str(text) if strip(text).eq_ignore_ascii_case(word));
    match value {
        Value::Bool(flag) => Ok(flag),
        Value::Int(1) | Value::Float(1.0, _) => Ok(true),
        Value::Int(0) | Value::Float(0.0, _) => Ok(false),
        _ if says("true") || says("1") => Ok(true),
        _ if says("false") || says("0") => Ok(false),
        _ => fault!("not_a_flag", value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(text: &str) -> std::result::Result<i64, &'static str> {
        INT64.read(Value::Str(text)).map(|number| number.bits as i64).map_err(|fault| fault.code)
    }

    #[test]
    fn both_spellings_of_64_bits_are_one_id() {
        assert_eq!(id("18446744073709551615"), Ok(-1));
        assert_eq!(id("-9223372036854775808"), id("9223372036854775808"));
        assert_eq!(id("\u{1c} +0012.00 "), Ok(12));
    }

    #[test]
    fn what_may_not_be_an_exact_id_is_refused() {
        assert_eq!(id("18446744073709551616"), Err("id_range"));
        assert_eq!(id("-9223372036854775809"), Err("id_range"));
        assert_eq!(id("9007199254740993.0"), Err("rounded_id"));
        assert_eq!(id("1e18"), Err("rounded_id"));
        for text in ["", "-", "1e3", "--1", "1.5", "inf"] {
            assert_eq!(id(text), Err("not_an_id"), "{text}");
        }
    }
}
