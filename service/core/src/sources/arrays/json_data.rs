//! Finding the elements of a tensor whose `data` is JSON.

use jiter::Peek;

use crate::fault::{Result, fault};
use crate::floats::Width;
use crate::input::Input;
use crate::owned::OwnedValue;
use crate::sources::json::Json;
use crate::value::Value;

/// An element of JSON data. A number is kept, so that its text is parsed once.
#[derive(Clone, Copy)]
pub enum JsonItem {
    Int(i64),
    Float(f64),
    StartsAt(usize),
}

impl JsonItem {
    #[inline(always)]
    fn read(json: &mut Json<'_>) -> Result<Self> {
        let elsewhere = Self::StartsAt(json.at);
        Ok(match json.value()? {
            Value::Int(integer) => i64::try_from(integer).map_or(elsewhere, Self::Int),
            Value::Float(number, _) => Self::Float(number),
            Value::List | Value::Object => json.skip().map(|()| elsewhere)?,
            _ => elsewhere,
        })
    }

    #[inline(always)]
    pub fn number(self, width: Width) -> Option<Value<'static>> {
        match self {
            Self::Int(integer) => Some(Value::Int(integer.into())),
            Self::Float(number) => Some(Value::Float(width.round(number), width)),
            Self::StartsAt(_) => None,
        }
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
            items.push(JsonItem::read(json)?);
        } else if !find_nested(json, inner, items)? {
            return Ok(false);
        }
    }
    Ok(!json.item(size)?)
}

/// A tensor's `data` is flat, or nested as its shape.
pub fn find_elements(text: &str, shape: &[usize]) -> Result<Vec<JsonItem>> {
    let (mut json, mut items) = (Json::new(text, usize::MAX), Vec::new());
    let start = json.mark();
    if json.peek()? != Peek::Array {
        return fault!("data_not_a_list", json.value()?);
    }
    let is_nested = !shape.is_empty() && json.item(0)? && json.peek()? == Peek::Array;
    let (count, shown) = (shape.iter().product(), OwnedValue::List(shape.iter().map(|size| (*size).into()).collect()));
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
