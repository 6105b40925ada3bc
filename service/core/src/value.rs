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
    /// A string that holds a lone surrogate, as a JSON literal.
    InvalidStr(&'a str),
    List,
    Object,
    PythonObject(&'a PythonObject),
}

/// A Python object that JSON has no type for. A `Decimal` is a `number`, and may be an `integer`.
#[derive(Debug)]
pub struct PythonObject {
    pub object: Py<PyAny>,
    pub number: Option<f64>,
    pub integer: Option<i128>,
}

impl PythonObject {
    /// The dates and times of Python, NumPy and pandas all print as ISO 8601.
    #[cold]
    pub fn printed(&self) -> PyResult<String> {
        Python::attach(|py| self.object.bind(py).str()?.extract())
    }
}

/// An integer, or an integral float that is too small to have been rounded.
#[inline(always)]
pub fn exact_integer(value: Value<'_>) -> Option<i128> {
    match value {
        Value::Int(integer) => Some(integer),
        Value::Float(number, width) => {
            (number.abs() < width.exact_below() && number as i64 as f64 == number).then_some((number as i64).into())
        }
        _ => None,
    }
}
