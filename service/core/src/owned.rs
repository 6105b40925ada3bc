//! Values that outlive their source, on their way to Python: an error's details, or parsed JSON.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyInt, PyList};

use crate::floats::Width;
use crate::spelling::spell_fraction;
use crate::value::Value;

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
