//! What every source hands to the builder: one value at a time, as it was sent.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyInt, PyList};

use crate::fault::Result;
use crate::spelling::spell_fraction;

/// The precision that a float was sent in, which says up to where it holds whole numbers exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Width {
    Half,
    Single,
    Double,
}

impl Width {
    pub fn exact_below(self) -> f64 {
        match self {
            Self::Half => 2048.0,
            Self::Single => 16_777_216.0,
            Self::Double => 9_007_199_254_740_992.0,
        }
    }

    pub fn round(self, number: f64) -> f64 {
        match self {
            Self::Half => half::f16::from_f64(number).to_f64(),
            Self::Single => f64::from(number as f32),
            Self::Double => number,
        }
    }
}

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

/// A position in a source of nested values.
pub trait Input {
    type Mark;

    /// The value here. A scalar is passed; a list or an object must then be walked to its end, or skipped.
    fn value(&mut self) -> Result<Value<'_>>;

    /// Moves to item `index` of a list, which it enters at 0. At the list's end it leaves, and returns false.
    fn item(&mut self, index: usize) -> Result<bool>;

    /// As `item`, for an object: returns the key, and moves to its value.
    fn key(&mut self, _index: usize) -> Result<Option<Value<'_>>> {
        Ok(None)
    }

    /// A short cut for `key`, where the key is expected. It is given as JSON with its colon, and passed if it is next.
    fn pass_key(&mut self, _index: usize, _key: &[u8]) -> Result<bool> {
        Ok(false)
    }

    /// A short cut for `value`, where an integer is expected. It passes a bare one if `take` makes something of it.
    fn pass_integer<T>(&mut self, _take: impl FnOnce(i128) -> Option<T>) -> Option<T> {
        None
    }

    /// A short cut for a whole list, where integers are expected. It hands each item to `take`, and passes the list.
    ///
    /// It returns false, and stays at the list, when `take` does or when an item is not plainly an integer.
    fn pass_integers(&mut self, _take: impl FnMut(i128) -> bool) -> bool {
        false
    }

    /// Whether an object is here. It passes nothing.
    fn is_object(&mut self) -> Result<bool> {
        Ok(matches!(self.value()?, Value::Object))
    }

    /// Passes the value here, with all that it holds. Only a stream has work to do.
    fn skip(&mut self) -> Result<()> {
        Ok(())
    }

    /// How many times what lies between `mark` and here is still to come, if the source can tell.
    fn times_left(&self, _mark: &Self::Mark) -> usize {
        0
    }

    fn mark(&self) -> Self::Mark;

    fn rewind(&mut self, mark: &Self::Mark);

    /// The length of the list at `mark`.
    fn count(&mut self, mark: &Self::Mark) -> Result<usize> {
        self.rewind(mark);
        let mut count = 0;
        while self.item(count)? {
            self.skip()?;
            count += 1;
        }
        Ok(count)
    }
}

/// A lone scalar is a source too.
impl Input for Value<'_> {
    type Mark = ();

    fn value(&mut self) -> Result<Value<'_>> {
        Ok(*self)
    }

    fn item(&mut self, _index: usize) -> Result<bool> {
        Ok(false)
    }

    fn mark(&self) {}

    fn rewind(&mut self, _mark: &()) {}
}

/// A value that outlives its source, on its way to Python.
#[derive(Debug)]
pub enum Owned {
    Null,
    Bool(bool),
    Int(i128),
    BigInt(String),
    Float(f64),
    Str(String),
    BrokenStr(String),
    Bytes(Vec<u8>),
    List(Vec<Owned>),
    Object(Vec<(Owned, Owned)>),
    Foreign(Py<PyAny>),
}

/// A list or an object comes out empty.
impl From<Value<'_>> for Owned {
    fn from(value: Value<'_>) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(flag),
            Value::Int(whole) => Self::Int(whole),
            Value::BigInt(digits) => Self::BigInt(digits.into()),
            // A float32's 0.1 is shown as 0.1, as its sender wrote it.
            Value::Float(number, width) if width != Width::Double && number.fract().abs() > 0.0 => {
                Self::Float(spell_fraction(number, width).parse().unwrap_or(number))
            }
            Value::Float(number, _) => Self::Float(number),
            Value::Str(text) => text.into(),
            Value::BrokenStr(literal) => Self::BrokenStr(literal.into()),
            Value::List => Self::List(Vec::new()),
            Value::Object => Self::Object(Vec::new()),
            Value::Foreign(foreign) => Self::Foreign(Python::attach(|py| foreign.object.clone_ref(py))),
        }
    }
}

impl From<&str> for Owned {
    fn from(text: &str) -> Self {
        Self::Str(text.into())
    }
}

impl From<usize> for Owned {
    fn from(count: usize) -> Self {
        Self::Int(count as i128)
    }
}

impl<'py> IntoPyObject<'py> for Owned {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        use pyo3::IntoPyObjectExt;
        match self {
            Self::Null => py.None().into_bound_py_any(py),
            Self::Bool(flag) => flag.into_bound_py_any(py),
            Self::Int(whole) => match i64::try_from(whole) {
                Ok(small) => small.into_bound_py_any(py),
                Err(_) => whole.into_bound_py_any(py),
            },
            Self::BigInt(digits) => py.get_type::<PyInt>().call1((digits,)),
            Self::Float(number) => number.into_bound_py_any(py),
            Self::Str(text) => text.into_bound_py_any(py),
            Self::BrokenStr(literal) => py.import("json")?.call_method1("loads", (literal,)),
            Self::Bytes(bytes) => Ok(PyBytes::new(py, &bytes).into_any()),
            Self::List(items) => Ok(PyList::new(py, items)?.into_any()),
            Self::Object(entries) => {
                let object = PyDict::new(py);
                entries.into_iter().try_for_each(|(key, value)| object.set_item(key, value))?;
                Ok(object.into_any())
            }
            Self::Foreign(object) => Ok(object.into_bound(py)),
        }
    }
}
