//! An array as a source of values.

use std::ops::Range;

use super::json_data::JsonItem;
use super::{Array, Items, item_bytes};
use crate::element::Element;
use crate::fault::{Result, fault};
use crate::floats::Width;
use crate::input::Input;
use crate::sources::json::Json;
use crate::value::{Value, exact_integer};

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

    pub(super) fn at_item(root: &'a Array, index: usize) -> Self {
        Self { here: Some((root, index)), ..Self::new(root) }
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
            Items::Integers(integers, width) => Ok(integer_value(integers[index], *width)),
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
    fn try_integer<T>(&mut self, take: impl FnOnce(i128) -> Option<T>) -> Option<T> {
        let (Array { items: Items::Numbers(bytes, element), nulls: None, .. }, at) = self.here? else { return None };
        let size = item_bytes(*element);
        if let Value::Int(integer) = number(&bytes[at * size..][..size], *element) { take(integer) } else { None }
    }

    #[inline(always)]
    fn try_integers(&mut self, take: impl FnMut(i128) -> bool) -> bool {
        let Some((Array { items: Items::Lists(inner, offsets), .. }, at)) = self.here else { return false };
        let (Array { items, nulls: None, .. }, range) = (inner.get(), offsets[at]..offsets[at + 1]) else {
            return false;
        };
        match items {
            Items::Numbers(bytes, element) => {
                let size = item_bytes(*element);
                let values = bytes[range.start * size..range.end * size].chunks(size);
                take_integers(values.map(|bytes| Some(number(bytes, *element))), take)
            }
            Items::Json(_, items, width) => take_integers(items[range].iter().map(|item| item.number(*width)), take),
            Items::Integers(integers, width) => {
                // As `exact_integer` would decide, without the trip through a float.
                let bound = width.map_or(u64::MAX, |width| width.exact_below() as u64);
                let exact = |integer: &i64| (integer.unsigned_abs() < bound).then(|| Value::Int((*integer).into()));
                take_integers(integers[range].iter().map(exact), take)
            }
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

/// Whether every value is an integer that `take` accepts. Each caller gets a loop of its own, with no call in it.
#[inline(always)]
fn take_integers(values: impl Iterator<Item = Option<Value<'static>>>, mut take: impl FnMut(i128) -> bool) -> bool {
    for value in values {
        if !value.and_then(exact_integer).is_some_and(&mut take) {
            return false;
        }
    }
    true
}

#[inline(always)]
fn integer_value(integer: i64, width: Option<Width>) -> Value<'static> {
    width.map_or(Value::Int(integer.into()), |width| Value::Float(width.round(integer as f64), width))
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
