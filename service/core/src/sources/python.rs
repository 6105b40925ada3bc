//! Python objects: the built-in types, UUIDs, NumPy's scalars and arrays, tensors, and any mapping.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::iter::BoundDictIterator;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyMapping, PyString, PyTuple, PyType};

use crate::fault::Result;
use crate::floats::Width;
use crate::input::Input;
use crate::value::{PythonObject, Value};

pub struct Objects<'py> {
    here: Bound<'py, PyAny>,
    /// The lists and mappings that have been entered.
    open: Vec<Open<'py>>,
    /// What the last value borrows from, where that is not the object itself.
    key: Option<Bound<'py, PyAny>>,
    scratch: Scratch,
}

enum Open<'py> {
    List(Bound<'py, PyList>),
    Mapping(BoundDictIterator<'py>),
}

#[derive(Default)]
struct Scratch {
    text: String,
    python_object: Option<PythonObject>,
}

impl<'py> Objects<'py> {
    pub fn new(here: Bound<'py, PyAny>) -> Self {
        Self { here, open: Vec::new(), key: None, scratch: Scratch::default() }
    }
}

impl<'py> Input for Objects<'py> {
    type Mark = (usize, Bound<'py, PyAny>);

    #[inline]
    fn value(&mut self) -> Result<Value<'_>> {
        Ok(value_of(&self.here, &mut self.scratch)?)
    }

    fn item(&mut self, index: usize) -> Result<bool> {
        if index == 0 {
            self.open.push(Open::List(items_of(&self.here)?));
        }
        match self.open.last() {
            Some(Open::List(list)) if index < list.len() => self.here = list.get_item(index)?,
            _ => {
                self.open.pop();
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn key(&mut self, index: usize) -> Result<Option<Value<'_>>> {
        if index == 0 {
            let dict = match self.here.cast_exact::<PyDict>() {
                Ok(dict) => dict.clone(),
                Err(_) => PyDict::from_sequence(&self.here.call_method0("items")?)?,
            };
            self.open.push(Open::Mapping(dict.iter()));
        }
        let entry = if let Some(Open::Mapping(entries)) = self.open.last_mut() { entries.next() } else { None };
        let Some((key, value)) = entry else {
            self.open.pop();
            return Ok(None);
        };
        self.here = value;
        Ok(Some(value_of(self.key.insert(key), &mut self.scratch)?))
    }

    fn mark(&self) -> Self::Mark {
        (self.open.len(), self.here.clone())
    }

    fn rewind(&mut self, (depth, here): &Self::Mark) {
        self.open.truncate(*depth);
        self.here = here.clone();
    }
}

/// `isinstance(object, module.name)`, with the class looked up once.
macro_rules! is_a {
    ($object:expr, $module:literal, $name:literal) => {{
        static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        $object.is_instance(CLASS.import($object.py(), $module, $name)?)?
    }};
}

#[inline]
fn value_of<'a>(object: &'a Bound<'_, PyAny>, scratch: &'a mut Scratch) -> PyResult<Value<'a>> {
    Ok(if object.is_none() {
        Value::Null
    } else if object.is_exact_instance_of::<PyInt>() {
        integer_of(object, scratch)?
    } else if let Ok(number) = object.cast_exact::<PyFloat>() {
        Value::Float(number.value(), Width::Double)
    } else if let Ok(string) = object.cast::<PyString>() {
        match string.to_str() {
            Ok(text) => Value::Str(text),
            Err(_) => {
                scratch.text = object.py().import("json")?.call_method1("dumps", (string,))?.extract()?;
                Value::InvalidStr(&scratch.text)
            }
        }
    } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        Value::List
    } else if object.is_instance_of::<PyDict>() {
        Value::Object
    } else {
        uncommon_value_of(object, scratch)?
    })
}

fn uncommon_value_of<'a>(object: &'a Bound<'_, PyAny>, scratch: &'a mut Scratch) -> PyResult<Value<'a>> {
    Ok(if object.is_instance_of::<PyBool>() || is_a!(object, "numpy", "bool") {
        Value::Bool(object.is_truthy()?)
    } else if is_a!(object, "numpy", "timedelta64") {
        // NumPy counts it among the integers, though it has a unit.
        python_object(object, None, None, scratch)
    } else if object.is_instance_of::<PyInt>() || is_a!(object, "numpy", "integer") {
        integer_of(object, scratch)?
    } else if is_a!(object, "numpy", "float32") {
        Value::Float(object.extract()?, Width::Single)
    } else if is_a!(object, "numpy", "float16") {
        Value::Float(object.extract()?, Width::Half)
    } else if object.is_instance_of::<PyFloat>() || is_a!(object, "numpy", "floating") {
        Value::Float(object.extract()?, Width::Double)
    } else if object.hasattr("tolist")? && object.getattr("ndim").and_then(|axes| axes.gt(0)).unwrap_or(false) {
        Value::List
    } else if object.cast::<PyMapping>().is_ok() {
        Value::Object
    } else if is_a!(object, "uuid", "UUID") {
        scratch.text = object.str()?.extract()?;
        Value::Str(&scratch.text)
    } else if is_a!(object, "decimal", "Decimal") {
        let number = object.extract::<f64>().ok();
        let is_integral =
            number.is_some_and(|number| number.abs() < 1e38) && object.eq(object.call_method0("to_integral_value")?)?;
        let integer = is_integral.then(|| object.call_method0("__int__")?.extract()).transpose()?;
        python_object(object, number, integer, scratch)
    } else {
        python_object(object, None, None, scratch)
    })
}

fn python_object<'a>(
    object: &Bound<'_, PyAny>,
    number: Option<f64>,
    integer: Option<i128>,
    scratch: &'a mut Scratch,
) -> Value<'a> {
    Value::PythonObject(scratch.python_object.insert(PythonObject { object: object.clone().unbind(), number, integer }))
}

#[inline]
fn integer_of<'a>(object: &'a Bound<'_, PyAny>, scratch: &'a mut Scratch) -> PyResult<Value<'a>> {
    if let Ok(integer) = object.extract::<i64>().map(i128::from).or_else(|_| object.extract()) {
        return Ok(Value::Int(integer));
    }
    // Python refuses to spell an integer of thousands of digits.
    let Ok(digits) = object.str() else { return Ok(python_object(object, Some(f64::INFINITY), None, scratch)) };
    scratch.text = digits.extract()?;
    Ok(Value::BigInt(&scratch.text))
}

fn items_of<'py>(list: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
    if let Ok(list) = list.cast::<PyList>() {
        return Ok(list.clone());
    }
    // An array of narrow floats keeps its own scalars, so that a float32 is not taken for an exact id.
    let keeps_items = list.is_instance_of::<PyTuple>()
        || is_a!(list, "numpy", "ndarray") && matches!(list.getattr("dtype")?.getattr("char")?.extract()?, 'e' | 'f');
    let items = if keeps_items { list.py().get_type::<PyList>().call1((list,))? } else { list.call_method0("tolist")? };
    Ok(items.cast_into()?)
}
