//! The one place where a feature's value is checked and cleaned, on its way into a column.

use std::borrow::Cow;

use crate::columns::Column;
use crate::element::Element;
use crate::fault::{Result, Within, fatal, fault};
use crate::features::{Feature, Layout, Limits};
use crate::input::Input;
use crate::sources::split_string::SplitString;
use crate::spans::{span, store};
use crate::spelling::{float_spelt_code, may_group_thousands, spell};
use crate::text::{compose, push_lower, strip, words};
use crate::value::Value;

/// Initial capacity for a list, so that a short one is not moved as it grows.
const TYPICAL_LIST_VALUES: usize = 32;

/// Adds one row to one column.
pub struct Builder<'a> {
    pub feature: &'a Feature,
    pub missing_numbers: &'a [u64],
    pub limits: &'a Limits,
    pub column: &'a mut Column,
    pub text: &'a mut String,
    /// The values that the request holds so far, in all its columns.
    pub value_count: &'a mut usize,
}

/// How many items a row was sent with, or none if it is missing.
type ItemsSent = Option<usize>;

/// Reads each item of the list that is here, but no more than `limit`, and returns its length.
///
/// A fault of that length, which the caller looks for, comes before a fault of an item. So the rest of the list is
/// counted, though not kept, and the item's fault is handed back beside the length.
#[inline]
pub fn walk_list<I: Input>(
    input: &mut I,
    limit: usize,
    mut read: impl FnMut(&mut I, usize) -> Result<()>,
) -> Result<(usize, Result<()>)> {
    let (start, mut index) = (input.mark(), 0);
    while input.item(index)? {
        match if index < limit { read(input, index).within(index) } else { Ok(()) } {
            Ok(()) if index < limit => index += 1,
            Err(fault) if fault.fatal => return Err(fault),
            outcome => return Ok((input.count(&start)?, outcome)),
        }
    }
    Ok((index, Ok(())))
}

pub fn check_request_values(values: usize, limits: &Limits) -> Result<()> {
    if values > limits.max_request_values {
        return fatal!("max_request_values", values, limits.max_request_values);
    }
    Ok(())
}

impl Builder<'_> {
    #[inline(always)]
    pub fn read(&mut self, input: &mut impl Input) -> Result<()> {
        let feature = self.feature;
        if feature.layout == Layout::Scalar
            && matches!(feature.dtype, Element::Int { .. })
            && feature.missing_values.is_empty()
            && let Some(number) = input.try_integer(|integer| feature.dtype.fit(integer))
        {
            self.column.signs.note(number);
            self.column.values.push(number.bits);
            self.column.end_row(Some(1));
            return Ok(());
        }
        self.read_any(input)
    }

    #[inline(never)]
    fn read_any(&mut self, input: &mut impl Input) -> Result<()> {
        // The usual values are taken apart: copying a whole one, just written in parts, is a store-forwarding stall.
        let sent = match input.value() {
            Ok(Value::List) => self.read_list(input),
            Ok(Value::Str(text)) => self.read_string(text),
            Ok(Value::Float(number, width)) => self.read_scalar(Value::Float(number, width)),
            other => self.read_scalar(other?),
        }?;
        self.column.end_row(sent);
        Ok(())
    }

    /// A row's whole value, where that is no list.
    #[inline(always)]
    fn read_scalar(&mut self, value: Value<'_>) -> Result<ItemsSent> {
        let feature = self.feature;
        match value {
            Value::Null => Ok(None),
            Value::Float(number, _) if number.is_nan() => Ok(None),
            Value::Str(text) => self.read_string(text),
            Value::InvalidStr(_) if feature.separator.is_some() => fault!("broken_string", value),
            Value::PythonObject(python_object) if feature.dtype == Element::Time => {
                self.read_string(&python_object.printed()?)
            }
            _ if feature.layout == Layout::Text => {
                let text = spell(value)?;
                if feature.means_missing(&text) { Ok(None) } else { self.read_text(&text) }
            }
            _ => match feature.layout {
                Layout::Scalar if feature.dtype == Element::Str => return self.read_string(&spell(value)?),
                Layout::Scalar => self.read_number(value),
                _ => fault!("not_a_list", value),
            }
            // A marker such as -999 means the same with and without quotes, even where it is no value of this type.
            .or_else(|fault| {
                if spell(value).is_ok_and(|text| feature.means_missing(&text)) { Ok(None) } else { Err(fault) }
            }),
        }
    }

    #[inline(always)]
    fn read_number(&mut self, value: Value<'_>) -> Result<ItemsSent> {
        let signs = self.column.signs;
        let (dtype, bits) = (self.feature.dtype, self.push_number(value)?);
        if self.missing_numbers.iter().any(|marker| dtype.same(*marker, bits)) {
            self.column.values.pop();
            self.column.signs = signs;
            return Ok(None);
        }
        Ok(Some(1))
    }

    #[inline(always)]
    fn push_number(&mut self, value: Value<'_>) -> Result<u64> {
        let number = self.feature.dtype.read(value)?;
        self.column.signs.note(number);
        self.column.values.push(number.bits);
        Ok(number.bits)
    }

    /// A row's whole value, sent as a string.
    fn read_string(&mut self, sent: &str) -> Result<ItemsSent> {
        let feature = self.feature;
        let Some(text) = self.clean(sent)? else { return Ok(None) };
        if feature.dtype != Element::Str {
            // As in a file, where the spaces around a cell mean nothing.
            let bare = strip(&text);
            let is_quantity = feature.layout == Layout::Scalar && !matches!(feature.dtype, Element::Int { .. });
            if (bare.is_empty() && is_quantity) || (bare.len() < text.len() && feature.means_missing(bare)) {
                return Ok(None);
            }
            if feature.thousands_point && may_group_thousands(bare) {
                return fault!("thousands_point", sent);
            }
        }
        match (feature.layout, &feature.separator) {
            (Layout::Scalar, _) if feature.dtype != Element::Str => self.read_number(Value::Str(&text)),
            (Layout::Scalar, _) => {
                let code = feature.plain_codes.then(|| float_spelt_code(&text)).flatten().map(spell).transpose()?;
                if code.as_ref().is_some_and(|code| feature.means_missing(code)) {
                    return Ok(None);
                }
                self.column.values.push(store(code.as_ref().unwrap_or(&text), self.text));
                Ok(Some(1))
            }
            (Layout::Text, _) => self.read_text(&text),
            (layout, Some(separator)) => {
                let pieces = text.split(separator.as_str());
                let kept = pieces.filter(|piece| layout == Layout::Vector || !strip(piece).is_empty());
                self.read_list(&mut SplitString::new(kept.collect()))
            }
            (_, None) => fault!("not_a_list", &*text),
        }
    }

    /// A string after the feature's cleaning options, or none if it marks a missing value.
    #[inline(always)]
    fn clean<'t>(&self, sent: &'t str) -> Result<Option<Cow<'t, str>>> {
        let (feature, limit) = (self.feature, self.limits.max_string_chars);
        if sent.len() > limit && sent.chars().count() > limit {
            return fault!("max_string_chars", sent.chars().count(), limit);
        }
        let text = if feature.tidy { compose(strip(sent)) } else { sent.into() };
        if feature.means_missing(&text) {
            return Ok(None);
        }
        if !feature.lower {
            return Ok(Some(text));
        }
        let mut lowered = String::with_capacity(text.len());
        push_lower(&text, &mut lowered);
        Ok(Some(lowered.into()))
    }

    fn read_text(&mut self, text: &str) -> Result<ItemsSent> {
        let (start, limit) = (self.column.values.len(), self.limits.max_list_values);
        let mut tokens = words(text, self.feature.tokeniser, self.text);
        self.column.values.extend(tokens.by_ref().take(limit).map(span));
        let length = self.column.values.len() - start + tokens.count();
        if length > limit {
            return fault!("max_list_values", length, limit);
        }
        self.limit_list(start)
    }

    #[inline(never)]
    fn read_list(&mut self, input: &mut impl Input) -> Result<ItemsSent> {
        let feature = self.feature;
        match feature.layout {
            Layout::List => self.read_ragged(input),
            Layout::Vector => self.read_array(input, &feature.shape).map(|()| Some(1)),
            Layout::Scalar if !feature.shape.is_empty() => {
                // A graph that takes [B, 1] also takes each row's value in a list of one.
                let (mut sent, mut is_nested) = (None, false);
                let (length, outcome) = walk_list(input, 1, |input, _| {
                    let value = input.value()?;
                    is_nested = matches!(value, Value::List);
                    sent = self.read_scalar(value)?;
                    Ok(())
                })?;
                if length != 1 || is_nested {
                    return self.read_scalar(Value::List);
                }
                outcome.map(|()| sent).map_err(|fault| fault.without_place())
            }
            Layout::Scalar | Layout::Text => self.read_scalar(Value::List),
        }
    }

    fn read_ragged(&mut self, input: &mut impl Input) -> Result<ItemsSent> {
        let (feature, limits, start) = (self.feature, self.limits, self.column.values.len());
        self.column.values.reserve(TYPICAL_LIST_VALUES);
        if self.read_integers(input) {
            return self.limit_list(start);
        }
        let (length, outcome) = walk_list(input, limits.max_list_values, |input, _| match input.value()? {
            Value::List if !feature.shape.is_empty() => {
                self.read_array(input, &feature.shape)?;
                let kept = feature.max_length.map_or(usize::MAX, |items| items.saturating_mul(feature.item_values()));
                check_request_values(*self.value_count + kept.min(self.column.values.len() - start), limits)
            }
            // Taken apart here for the same reason as in `read_any`.
            Value::Str(text) if feature.shape.is_empty() && feature.dtype == Element::Str => {
                self.push_string(text).map(drop)
            }
            Value::Null if !(feature.takes_nan && feature.shape.is_empty()) => fault!("null_item"),
            value if feature.shape.is_empty() => self.push_item(value).map(drop),
            value => fault!("not_a_list", value),
        })?;
        if length > limits.max_list_values {
            return fault!("max_list_values", length, limits.max_list_values);
        }
        if outcome.is_err() {
            check_request_values(length, limits)?;
        }
        outcome.and_then(|()| self.limit_list(start))
    }

    /// The usual list of ids, in one tight loop. Any other list is left where it is, and nothing of it is kept.
    #[inline(never)]
    fn read_integers(&mut self, input: &mut impl Input) -> bool {
        let (dtype, column) = (self.feature.dtype, &mut *self.column);
        if !matches!(dtype, Element::Int { .. }) || !self.feature.shape.is_empty() {
            return false;
        }
        let (start, limit, mut signs) = (column.values.len(), self.limits.max_list_values, column.signs);
        let consumed = input.try_integers(|integer| {
            let Some(number) = dtype.fit(integer).filter(|_| column.values.len() - start < limit) else { return false };
            signs.note(number);
            column.values.push(number.bits);
            true
        });
        if consumed {
            column.signs = signs;
        } else {
            column.values.truncate(start);
        }
        consumed
    }

    /// Nested lists of exactly this shape, of which the outermost is here.
    fn read_array(&mut self, input: &mut impl Input, shape: &[usize]) -> Result<()> {
        let (size, inner) = (shape[0], &shape[1..]);
        let (length, outcome) = walk_list(input, size, |input, _| match input.value()? {
            Value::List if !inner.is_empty() => self.read_array(input, inner),
            value if inner.is_empty() => {
                if !self.push_item(value)? {
                    self.column.values.push(span(0..0));
                }
                Ok(())
            }
            value => fault!("not_a_list", value),
        })?;
        if length == size { outcome } else { fault!("wrong_length", length, size) }
    }

    /// One element of a list. Returns false for a string that marks a missing value, which adds nothing.
    #[inline(always)]
    fn push_item(&mut self, value: Value<'_>) -> Result<bool> {
        if self.feature.dtype == Element::Str {
            return self.push_string(&spell(value)?);
        }
        if self.feature.takes_nan && is_gap(value) {
            self.column.values.push(f64::NAN.to_bits());
        } else {
            self.push_number(value)?;
        }
        Ok(true)
    }

    #[inline(always)]
    fn push_string(&mut self, sent: &str) -> Result<bool> {
        let Some(text) = self.clean(sent)? else { return Ok(false) };
        self.column.values.push(store(&text, self.text));
        Ok(true)
    }

    /// Holds the items from `start` on to the model's `max_length`, and counts what is left towards the request.
    fn limit_list(&mut self, start: usize) -> Result<ItemsSent> {
        let (feature, values) = (self.feature, &mut self.column.values);
        let sent = if feature.shape.is_empty() {
            values.len() - start
        } else {
            (values.len() - start) / feature.item_values()
        };
        if let Some(limit) = feature.max_length.filter(|limit| sent > *limit) {
            let kept = limit * feature.item_values();
            match feature.overflow.as_str() {
                "keep_first" => values.truncate(start + kept),
                "keep_last" => drop(values.drain(start..values.len() - kept)),
                _ => return fault!("max_length", sent, limit),
            }
        }
        *self.value_count += values.len() - start;
        check_request_values(*self.value_count, self.limits).map(|()| Some(sent))
    }
}

fn is_gap(value: Value<'_>) -> bool {
    match value {
        Value::Null => true,
        Value::Float(number, _) => number.is_nan(),
        Value::Str(text) => text.eq_ignore_ascii_case("nan"),
        _ => false,
    }
}
