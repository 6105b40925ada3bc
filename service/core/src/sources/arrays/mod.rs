//! Values that lie in flat buffers: Arrow's arrays, and the Open Inference Protocol's tensors in binary or in JSON.

mod cursor;
mod json_data;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyString};

pub use self::cursor::Cursor;
use self::json_data::{JsonItem, find_elements};
use crate::element::Element;
use crate::fault::{Result, Within, fault};
use crate::floats::Width;
use crate::input::Input;
use crate::sources::json::flat_integers;
use crate::text::strip;
use crate::value::Value;
use crate::{detach_if_large, raise_faults};

#[pyclass(frozen, module = "rawserve._core")]
pub struct Array {
    length: usize,
    items: Items,
    /// A byte for each item, which is not 0 where it is null.
    nulls: Option<PyBackedBytes>,
    /// About how many bytes a reader will pass over.
    pub bytes: usize,
}

enum Items {
    /// In little-endian order.
    Numbers(PyBackedBytes, Element),
    /// String `i` is between bounds `i` and `i + 1`, less a prefix of so many bytes.
    Strings {
        bytes: PyBackedBytes,
        bounds: Vec<usize>,
        prefix: usize,
    },
    /// Floats are rounded to the width.
    Json(String, Vec<JsonItem>, Width),
    /// JSON data that is all integers, as ids are. With a width, they were written as floats.
    Integers(Vec<i64>, Option<Width>),
    Lists(Py<Array>, Vec<usize>),
    Groups(Py<Array>, usize),
}

fn item_bytes(element: Element) -> usize {
    match element {
        Element::Int { bytes, .. } => bytes.into(),
        Element::Float(Width::Double) | Element::Time => 8,
        Element::Float(Width::Single) => 4,
        Element::Float(Width::Half) => 2,
        Element::Bool | Element::Str => 1,
    }
}

/// Each string follows its length, in four bytes.
fn find_packed(bytes: &[u8], count: usize) -> Result<Vec<usize>> {
    let (mut bounds, mut end) = (vec![0], 0);
    for index in 0..count {
        let length = bytes[end..].first_chunk().map(|length| u32::from_le_bytes(*length) as usize);
        let Some(string) = length.and_then(|length| bytes[end + 4..].get(..length)) else {
            return fault!("string_past_end", bytes.len()).within(index);
        };
        std::str::from_utf8(string).or_else(|_| fault!("not_utf8").within(index))?;
        end += 4 + string.len();
        bounds.push(end);
    }
    if end == bytes.len() { Ok(bounds) } else { fault!("bytes_left_over", bytes.len(), count, end) }
}

impl Array {
    fn new(length: usize, items: Items, nulls: Option<PyBackedBytes>, bytes: usize) -> PyResult<Self> {
        if nulls.as_ref().is_some_and(|nulls| nulls.len() != length) {
            return Err(PyValueError::new_err("nulls needs one byte for each item"));
        }
        Ok(Self { length, items, nulls, bytes })
    }

    /// String `i` is between bounds `i` and `i + 1`.
    pub fn of_text(py: Python<'_>, text: &[u8], bounds: Vec<usize>) -> Self {
        let (length, bytes) = (bounds.len() - 1, PyBytes::new(py, text).into());
        Self { length, items: Items::Strings { bytes, bounds, prefix: 0 }, nulls: None, bytes: text.len() }
    }

    /// Its items as offsets, which must rise from 0 to `total`. `of` names what they cut.
    fn offsets(&self, total: usize, of: &str) -> Result<Vec<usize>> {
        let (mut cursor, mut offsets, mut last) = (Cursor::new(self), Vec::with_capacity(self.length), 0);
        while cursor.item(offsets.len())? {
            last = match cursor.value()? {
                Value::Int(first) if offsets.is_empty() && first != 0 => fault!("first_offset", Value::Int(first)),
                Value::Int(offset) if offset < last => fault!("offsets_fall", Value::Int(offset), Value::Int(last)),
                Value::Int(offset) => Ok(offset),
                other => fault!("not_an_offset", other),
            }
            .within(offsets.len())?;
            offsets.push(last as usize);
        }
        match offsets.len().checked_sub(1) {
            None => fault!("no_offsets"),
            Some(index) if last != total as i128 => fault!("last_offset", Value::Int(last), of, total).within(index),
            Some(_) => Ok(offsets),
        }
    }
}

#[pymethods]
impl Array {
    #[staticmethod]
    #[pyo3(signature = (bytes, dtype, nulls=None))]
    fn numbers(bytes: PyBackedBytes, dtype: Element, nulls: Option<PyBackedBytes>) -> PyResult<Self> {
        let length = bytes.len() / item_bytes(dtype);
        Self::new(length, Items::Numbers(bytes, dtype), nulls, 8 * length)
    }

    #[staticmethod]
    #[pyo3(signature = (bytes, offsets, nulls=None))]
    fn strings(py: Python<'_>, bytes: PyBackedBytes, offsets: &Self, nulls: Option<PyBackedBytes>) -> PyResult<Self> {
        let size = bytes.len();
        let bounds = raise_faults(py, || offsets.offsets(size, "the strings"))?;
        Self::new(bounds.len() - 1, Items::Strings { bytes, bounds, prefix: 0 }, nulls, size + offsets.bytes)
    }

    #[staticmethod]
    fn packed_strings(py: Python<'_>, bytes: PyBackedBytes, count: usize) -> PyResult<Self> {
        let size = bytes.len();
        let bounds = raise_faults(py, || detach_if_large(py, size, || find_packed(&bytes, count)))?;
        Self::new(count, Items::Strings { bytes, bounds, prefix: 4 }, None, size)
    }

    #[staticmethod]
    fn json(py: Python<'_>, data: &[u8], shape: Vec<usize>, floats: Element) -> PyResult<Self> {
        let width = if let Element::Float(width) = floats { width } else { Width::Double };
        let count = shape.iter().fold(1, |count: usize, size| count.saturating_mul(*size));
        if let Some((integers, are_floats)) = detach_if_large(py, data.len(), || flat_integers(data, count)) {
            return Self::new(count, Items::Integers(integers, are_floats.then_some(width)), None, data.len());
        }
        let find = || {
            let Ok(text) = String::from_utf8(data.into()) else { return fault!("not_utf8") };
            find_elements(&text, &shape).map(|items| (text, items))
        };
        let (text, items) = raise_faults(py, || detach_if_large(py, data.len(), find))?;
        Self::new(items.len(), Items::Json(text, items, width), None, data.len())
    }

    #[staticmethod]
    #[pyo3(signature = (items, offsets, nulls=None, name="the values"))]
    fn lists(
        py: Python<'_>,
        items: Py<Self>,
        offsets: &Self,
        nulls: Option<PyBackedBytes>,
        name: &str,
    ) -> PyResult<Self> {
        let (total, bytes) = (items.get().length, items.get().bytes + offsets.bytes);
        let offsets = raise_faults(py, || offsets.offsets(total, name))?;
        Self::new(offsets.len() - 1, Items::Lists(items, offsets), nulls, bytes)
    }

    #[staticmethod]
    fn groups(items: Py<Self>, size: std::num::NonZeroUsize) -> PyResult<Self> {
        let (length, bytes) = (items.get().length / size, items.get().bytes);
        Self::new(length, Items::Groups(items, size.get()), None, bytes)
    }

    fn cells<'py>(&self, py: Python<'py>) -> Vec<Option<Bound<'py, PyString>>> {
        let cell = |index| match Cursor::at_item(self, index).value() {
            Ok(Value::Str(text)) if !strip(text).is_empty() => Some(PyString::new(py, strip(text))),
            _ => None,
        };
        (0..self.length).map(cell).collect()
    }

    fn __len__(&self) -> usize {
        self.length
    }
}
