//! Values that outlive their source, on their way to Python: an error's details, or parsed JSON.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyInt, PyList};

use crate::floats::{Width, spell_fraction};
use crate::value::Value;

#[derive(Debug)]
pub enum OwnedValue {
    Null,
    Bool(bool),
    Int(i128),
    BigInt(String),
    Float(f64),
    Str(String),
    InvalidStr(String),
    Bytes(Vec<u8>),
    List(Vec<OwnedValue>),
    Object(Vec<(OwnedValue, OwnedValue)>),
    PythonObject(Py<PyAny>),
}

/// A list or an object comes out empty.
impl From<Value<'_>> for OwnedValue {
    fn from(value: Value<'_>) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(flag),
            Value::Int(integer) => Self::Int(integer),
            Value::BigInt(digits) => Self::BigInt(digits.into()),
            // A float32's 0.1 is shown as 0.1, as its sender wrote it.
            Value::Float(number, width) if width != Width::Double && number.fract().abs() > 0.0 => {
                Self::Float(spell_fraction(number, width).parse().unwrap_or(number))
            }
            Value::Float(number, _) => Self::Float(number),
            Value::Str(text) => text.into(),
            Value::InvalidStr(literal) => Self::InvalidStr(literal.into()),
            Value::List => Self::List(Vec::new()),
            Value::Object => Self::Object(Vec::new()),
            Value::PythonObject(python_object) => {
                Self::PythonObject(Python::attach(|py| python_object.object.clone_ref(py)))
            }
        }
    }
}

impl From<&str> for OwnedValue {
    fn from(text: &str) -> Self {
        Self::Str(text.into())
    }
}

impl From<usize> for OwnedValue {
    fn from(count: usize) -> Self {
        Self::Int(count as i128)
    }
}

impl<'py> IntoPyObject<'py> for OwnedValue {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        use pyo3::IntoPyObjectExt;
        match self {
            Self::Null => py.None().into_bound_py_any(py),
            Self::Bool(flag) => flag.into_bound_py_any(py),
            Self::Int(integer) => match i64::try_from(integer) {
                Ok(small) => small.into_bound_py_any(py),
                Err(_) => integer.into_bound_py_any(py),
            },
            Self::BigInt(digits) => py.get_type::<PyInt>().call1((digits,)),
            Self::Float(number) => number.into_bound_py_any(py),
            Self::Str(text) => text.into_bound_py_any(py),
            Self::InvalidStr(literal) => py.import("json")?.call_method1("loads", (literal,)),
            Self::Bytes(bytes) => Ok(PyBytes::new(py, &bytes).into_any()),
            Self::List(items) => Ok(PyList::new(py, items)?.into_any()),
            Self::Object(entries) => {
                let object = PyDict::new(py);
                entries.into_iter().try_for_each(|(key, value)| object.set_item(key, value))?;
                Ok(object.into_any())
            }
            Self::PythonObject(object) => Ok(object.into_bound(py)),
        }
    }
}
