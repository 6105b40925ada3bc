//! Which values of a feature's type its graph can take, such as the indices that lie inside a table.

use pyo3::prelude::*;
use rustc_hash::FxHashSet;

use crate::element::Element;
use crate::fault::{Result, fault};
use crate::floats::Width;
use crate::spans::span_bytes;
use crate::value::Value;

/// The fields of Python's `Interval`.
#[derive(FromPyObject)]
pub struct Bounds {
    low: f64,
    high: f64,
    takes_nan: bool,
    choices: Option<Choices>,
}

impl Bounds {
    #[inline]
    pub fn check(&self, dtype: Element, bits: u64, text: &str) -> Result<()> {
        let (number, value) = match dtype {
            Element::Float(_) => (f64::from_bits(bits), Value::Float(f64::from_bits(bits), Width::Double)),
            _ => (bits as i64 as f64, Value::Int((bits as i64).into())),
        };
        // A cast to an index cuts off the fraction.
        if self.low <= number && number < self.high + 1.0 {
            self.choices.as_ref().map_or(Ok(()), |choices| choices.check(bits, text))
        } else if number.is_nan() {
            if self.takes_nan { Ok(()) } else { fault!("missing_number") }
        } else {
            fault!(
                "outside_table",
                value,
                Value::Float(self.low, Width::Double),
                Value::Float(self.high, Width::Double)
            )
        }
    }
}

/// The only values that a feature takes, or that one place of it takes.
pub enum Choices {
    Strings(FxHashSet<String>),
    Integers(FxHashSet<i64>),
    /// The bits of each as a float32, which is how a graph stores its keys.
    Floats(FxHashSet<u32>),
}

impl FromPyObject<'_, '_> for Choices {
    type Error = PyErr;

    fn extract(keys: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(integers) = keys.extract::<Vec<i64>>() {
            Ok(Self::Integers(integers.into_iter().collect()))
        } else if let Ok(floats) = keys.extract::<Vec<f64>>() {
            Ok(Self::Floats(floats.into_iter().map(float_key).collect()))
        } else {
            Ok(Self::Strings(keys.extract::<Vec<String>>()?.into_iter().collect()))
        }
    }
}

/// Adding zero turns -0.0 into 0.0.
fn float_key(number: f64) -> u32 {
    (number as f32 + 0.0).to_bits()
}

impl Choices {
    pub fn check(&self, bits: u64, text: &str) -> Result<()> {
        match self {
            Self::Floats(keys) if keys.contains(&float_key(f64::from_bits(bits))) => Ok(()),
            Self::Floats(_) => fault!("not_a_choice", Value::Float(f64::from_bits(bits), Width::Double)),
            Self::Integers(keys) if keys.contains(&(bits as i64)) => Ok(()),
            Self::Integers(_) => fault!("not_a_choice", Value::Int((bits as i64).into())),
            Self::Strings(keys) => match &text[bits as u32 as usize..][..span_bytes(bits)] {
                key if keys.contains(key) => Ok(()),
                key => fault!("not_a_choice", key),
            },
        }
    }
}
