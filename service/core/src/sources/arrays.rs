//! Values that lie in flat buffers: Arrow's arrays, and the Open Inference Protocol's tensors in binary or in JSON.

use std::ops::Range;

use jiter::Peek;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyString};

use crate::element::{Element, plain_whole};
use crate::fault::{Result, Within, fault};
use crate::sources::json::{Json, whole_numbers};
use crate::text::strip;
use crate::value::{Input, Owned, Value, Width};
use crate::{contain, detach_if_large};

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
    /// JSON data that is all whole numbers, as ids are. With a width, they were written as floats.
    Wholes(Vec<i64>, Option<Width>),
    Lists(Py<Array>, Vec<usize>),
    Groups(Py<Array>, usize),
}

/// An element of JSON data. A number is kept, so that its text is parsed once.
#[derive(Clone, Copy)]
enum JsonItem {
    Int(i64),
    Float(f64),
    StartsAt(usize),
}

impl JsonItem {
    #[inline(always)]
    fn pass(json: &mut Json<'_>) -> Result<Self> {
        let elsewhere = Self::StartsAt(json.at);
        Ok(match json.value()? {
            Value::Int(whole) => i64::try_from(whole).map_or(elsewhere, Self::Int),
            Value::Float(number, _) => Self::Float(number),
            Value::List | Value::Object => json.skip().map(|()| elsewhere)?,
            _ => elsewhere,
        })
    }

    #[inline(always)]
    fn number(self, width: Width) -> Option<Value<'static>> {
        match self {
            Self::Int(whole) => Some(Value::Int(whole.into())),
            Self::Float(number) => Some(Value::Float(width.round(number), width)),
            Self::StartsAt(_) => None,
        }
    }
}

#[inline(always)]
fn whole(whole: i64, width: Option<Width>) -> Value<'static> {
    width.map_or(Value::Int(whole.into()), |width| Value::Float(width.round(whole as f64), width))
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

#[inline(always)]
fn number(bytes: &[u8], element: Element) -> Value<'static> {
    let wide = bytes.try_into().unwrap_or_else(|_| std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)));
    let (bits, unused) = (u64::from_le_bytes(wide), 64 - 8 * bytes.len());
    match element {
        Element::Int { signed: true, .. } | Element::Time => Value::Int(((bits << unused) as i64 >> unused).into()),
        Element::Int { signed: false, .. } => Value::Int(bits.into()),
        Element::Float(width @ Width::Double) => Value::Float(f64::from_bits(bits), width),
        Element::Float(width @ Width::Single) => Value::Float(f32::from_bits(bits as u32).into(), width),
        Element::Float(width @ Width::Half) => Value::Float(half::f16::from_bits(bits as u16).into(), width),
        Element::Bool | Element::Str => Value::Bool(bits != 0),
    }
}

/// Adds the elements of nested `data` to `items`. Returns whether it is nested as `shape`.
fn find_nested(json: &mut Json<'_>, shape: &[usize], items: &mut Vec<JsonItem>) -> Result<bool> {
    let (size, inner) = (shape[0], &shape[1..]);
    if json.peek()? != Peek::Array {
        return Ok(false);
    }
    for index in 0..size {
        if !json.item(index)? {
            return Ok(false);
        }
        if inner.is_empty() {
            items.push(JsonItem::pass(json)?);
        } else if !find_nested(json, inner, items)? {
            return Ok(false);
        }
    }
    Ok(!json.item(size)?)
}

/// A tensor's `data` is flat, or nested as its shape.
fn find_elements(text: &str, shape: &[usize]) -> Result<Vec<JsonItem>> {
    let (mut json, mut items) = (Json::new(text, usize::MAX), Vec::new());
    let start = json.mark();
    if json.peek()? != Peek::Array {
        return fault!("data_not_a_list", json.value()?);
    }
    let is_nested = !shape.is_empty() && json.item(0)? && json.peek()? == Peek::Array;
    let (count, shown) = (shape.iter().product(), Owned::List(shape.iter().map(|size| (*size).into()).collect()));
    items.reserve(text.len().min(count));
    json.rewind(&start);
    match is_nested {
        true if !find_nested(&mut json, shape, &mut items)? => fault!("data_nesting", shown),
        false if !find_nested(&mut json, &[count], &mut items)? => {
            fault!("data_length", json.count(&start)?, shown, count)
        }
        _ => Ok(items),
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
        let bounds = contain(|| offsets.offsets(size, "the strings").map_err(|fault| fault.raise(py)))?;
        Self::new(bounds.len() - 1, Items::Strings { bytes, bounds, prefix: 0 }, nulls, size + offsets.bytes)
    }

    #[staticmethod]
    fn packed_strings(py: Python<'_>, bytes: PyBackedBytes, count: usize) -> PyResult<Self> {
        let size = bytes.len();
        let bounds =
            contain(|| detach_if_large(py, size, || find_packed(&bytes, count)).map_err(|fault| fault.raise(py)))?;
        Self::new(count, Items::Strings { bytes, bounds, prefix: 4 }, None, size)
    }

    #[staticmethod]
    fn json(py: Python<'_>, data: &[u8], shape: Vec<usize>, floats: Element) -> PyResult<Self> {
        let width = if let Element::Float(width) = floats { width } else { Width::Double };
        let count = shape.iter().fold(1, |count: usize, size| count.saturating_mul(*size));
        if let Some((wholes, are_floats)) = detach_if_large(py, data.len(), || whole_numbers(data, count)) {
            return Self::new(count, Items::Wholes(wholes, are_floats.then_some(width)), None, data.len());
        }
        let find = || {
            let Ok(text) = String::from_utf8(data.into()) else { return fault!("not_utf8") };
            find_elements(&text, &shape).map(|items| (text, items))
        };
        let (text, items) = contain(|| detach_if_large(py, data.len(), find).map_err(|fault| fault.raise(py)))?;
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
        let offsets = contain(|| offsets.offsets(total, name).map_err(|fault| fault.raise(py)))?;
        Self::new(offsets.len() - 1, Items::Lists(items, offsets), nulls, bytes)
    }

    #[staticmethod]
    fn groups(items: Py<Self>, size: std::num::NonZeroUsize) -> PyResult<Self> {
        let (length, bytes) = (items.get().length / size, items.get().bytes);
        Self::new(length, Items::Groups(items, size.get()), None, bytes)
    }

    fn cells<'py>(&self, py: Python<'py>) -> Vec<Option<Bound<'py, PyString>>> {
        let cell = |index| match (Cursor { here: Some((self, index)), ..Cursor::new(self) }).value() {
            Ok(Value::Str(text)) if !strip(text).is_empty() => Some(PyString::new(py, strip(text))),
            _ => None,
        };
        (0..self.length).map(cell).collect()
    }

    fn __len__(&self) -> usize {
        self.length
    }
}

/// Walks an array as one list of its items.
pub struct Cursor<'a> {
    root: &'a Array,
    /// The array and the index of the item here, or none before the root is entered.
    here: Option<(&'a Array, usize)>,
    open: Vec<(&'a Array, Range<usize>)>,
    json: Option<Json<'a>>,
}

impl<'a> Cursor<'a> {
    pub fn new(root: &'a Array) -> Self {
        Self { root, here: None, open: Vec::new(), json: None }
    }
}

impl<'a> Input for Cursor<'a> {
    type Mark = (usize, Option<(&'a Array, usize)>);

    #[inline(always)]
    fn value(&mut self) -> Result<Value<'_>> {
        let Some((array, index)) = self.here else { return Ok(Value::List) };
        if array.nulls.as_ref().is_some_and(|nulls| nulls[index] != 0) {
            return Ok(Value::Null);
        }
        match &array.items {
            Items::Numbers(bytes, element) => {
                let size = item_bytes(*element);
                Ok(number(&bytes[index * size..][..size], *element))
            }
            Items::Strings { bytes, bounds, prefix } => {
                std::str::from_utf8(&bytes[bounds[index] + prefix..bounds[index + 1]])
                    .map_or_else(|_| fault!("not_utf8"), |text| Ok(Value::Str(text)))
            }
            Items::Json(text, items, width) => match items[index] {
                JsonItem::StartsAt(start) => {
                    let json = self.json.get_or_insert_with(|| Json::new(text, usize::MAX));
                    json.at = start;
                    json.value()
                }
                item => Ok(item.number(*width).expect("any other item is a number")),
            },
            Items::Wholes(wholes, width) => Ok(whole(wholes[index], *width)),
            Items::Lists(..) | Items::Groups(..) => Ok(Value::List),
        }
    }

    #[inline(always)]
    fn item(&mut self, index: usize) -> Result<bool> {
        if index == 0 {
            self.open.push(match self.here {
                None => (self.root, 0..self.root.length),
                Some((Array { items: Items::Lists(items, offsets), .. }, at)) => {
                    (items.get(), offsets[at]..offsets[at + 1])
                }
                Some((Array { items: Items::Groups(items, size), .. }, at)) => {
                    (items.get(), at * size..(at + 1) * size)
                }
                Some((leaf, _)) => (leaf, 0..0),
            });
        }
        match self.open.last() {
            Some((array, range)) if index < range.len() => self.here = Some((array, range.start + index)),
            _ => {
                self.open.pop();
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline(always)]
    fn pass_integer<T>(&mut self, take: impl FnOnce(i128) -> Option<T>) -> Option<T> {
        let (Array { items: Items::Numbers(bytes, element), nulls: None, .. }, at) = self.here? else { return None };
        let size = item_bytes(*element);
        if let Value::Int(whole) = number(&bytes[at * size..][..size], *element) { take(whole) } else { None }
    }

    #[inline(always)]
    fn pass_integers(&mut self, mut take: impl FnMut(i128) -> bool) -> bool {
        let Some((Array { items: Items::Lists(inner, offsets), .. }, at)) = self.here else { return false };
        let (Array { items, nulls: None, .. }, range) = (inner.get(), offsets[at]..offsets[at + 1]) else {
            return false;
        };
        let mut take = |value| plain_whole(value).is_some_and(&mut take);
        match items {
            Items::Numbers(bytes, element) => {
                let size = item_bytes(*element);
                bytes[range.start * size..range.end * size].chunks(size).all(|bytes| take(number(bytes, *element)))
            }
            Items::Json(_, items, width) => items[range].iter().all(|item| item.number(*width).is_some_and(&mut take)),
            Items::Wholes(wholes, width) => wholes[range].iter().all(|each| take(whole(*each, *width))),
            _ => false,
        }
    }

    fn mark(&self) -> Self::Mark {
        (self.open.len(), self.here)
    }

    fn rewind(&mut self, (depth, here): &Self::Mark) {
        self.open.truncate(*depth);
        self.here = *here;
    }
}
