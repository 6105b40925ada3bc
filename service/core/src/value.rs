//! What every source hands to the builder: one value at a time, as it was sent.

use pyo3::prelude::*;

use crate::floats::Width;

#[derive(Clone, Copy, Debug)]
// With a tag of one byte, a value is copied in pieces that straddle its fields, which stalls the processor.
#[repr(u64)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i128),
    /// The digits of an integer that `Int` cannot hold.
    BigInt(&'a str),
    Float(f64, Width),
    Str(&'a str),
    /// A string that holds half of a surrogate pair, as a JSON literal.
    BrokenStr(&'a str),
    List,
    Object,
    Foreign(&'a Foreign),
}

/// A Python object that JSON has no type for. A `Decimal` is a `number`, and may be `whole`.
#[derive(Debug)]
pub struct Foreign {
    pub object: Py<PyAny>,
    pub number: Option<f64>,
    pub whole: Option<i128>,
}

impl Foreign {
    /// The dates and times of Python, NumPy and pandas all print as ISO 8601.
    #[cold]
    pub fn printed(&self) -> PyResult<String> {
        Python::attach(|py| self.object.bind(py).str()?.extract())
    }
}

/// An integer, or a whole float that is too small to have been rounded.
#[inline(always)]
pub fn plain_whole(value: Value<'_>) -> Option<i128> {
    match value {
        Value::Int(whole) => Some(whole),
        Value::Float(number, width) => {
            (number.abs() < width.exact_below() && number as i64 as f64 == number).then_some((number as i64).into())
        }
        _ => None,
    }
}
