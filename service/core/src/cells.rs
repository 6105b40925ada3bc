//! A file's values, where a spreadsheet or a data frame wrote as text what JSON would have had a type for.

use pyo3::prelude::*;

use crate::builder::Builder;
use crate::element::Element;
use crate::fault::{Result, fault};
use crate::features::Layout;
use crate::input::Input;
use crate::sources::json::Json;
use crate::sources::python::Objects;
use crate::spelling::float_spelt_code;
use crate::text::strip;
use crate::value::Value;

/// The fields of Python's `Cells`, which documents them.
#[derive(FromPyObject)]
pub struct Cells {
    untyped: bool,
    parse_list: Py<PyAny>,
}

impl Cells {
    pub fn read(&self, builder: &mut Builder<'_>, input: &mut impl Input) -> Result<()> {
        let feature = builder.feature;
        let cell = match input.value()? {
            Value::Str(cell) if self.untyped => strip(cell),
            Value::Str(cell) => cell,
            Value::List => return builder.read(input),
            mut other => return builder.read(&mut other),
        };
        let mut value = Value::Str(cell);
        match feature.layout {
            _ if self.untyped && cell.is_empty() => value = Value::Null,
            Layout::List | Layout::Vector => return self.read_list(builder, cell),
            Layout::Scalar if self.untyped && feature.dtype == Element::Str && !feature.means_missing(cell) => {
                if is_rounded_id(cell) {
                    return fault!("rounded_cell", cell);
                }
                value = float_spelt_code(cell).unwrap_or(value);
            }
            Layout::Scalar | Layout::Text => {}
        }
        builder.read(&mut value)
    }

    fn read_list(&self, builder: &mut Builder<'_>, cell: &str) -> Result<()> {
        let (feature, text) = (builder.feature, strip(cell));
        if text.starts_with('[') && text.ends_with(']') {
            if Json::new(text, usize::MAX).check().is_ok() {
                return builder.read(&mut Json::new(text, usize::MAX));
            }
            let printed = Python::attach(|py| -> Result<_> {
                let items = self.parse_list.bind(py).call1((text,))?;
                (!items.is_none()).then(|| builder.read(&mut Objects::new(items))).transpose()
            })?;
            if printed.is_some() {
                return Ok(());
            }
        }
        if feature.separator.is_none() && !feature.means_missing(text) {
            return fault!("not_a_list_cell", cell);
        }
        builder.read(&mut Value::Str(cell))
    }
}

/// As a spreadsheet shows an integer of twelve digits or more: `1.23457E+11`.
fn is_rounded_id(cell: &str) -> bool {
    let digits = |text: &[u8]| !text.is_empty() && text.iter().all(u8::is_ascii_digit);
    let [first, fraction @ .., b'e' | b'E', b'+', tens, units] = cell.as_bytes() else { return false };
    digits(&[*first, *tens, *units])
        && [*tens, *units] > *b"10"
        && fraction.split_first().is_none_or(|(point, rest)| matches!(point, b'.' | b',') && digits(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_integer_in_scientific_form_is_a_rounded_id() {
        assert!(["1.23457E+11", "1,5e+18", "9E+99"].into_iter().all(is_rounded_id));
        assert!(!["1E+10", "12E+11", "1.E+11", "1.5E+5", "1.5E-11", "E+11", ""].into_iter().any(is_rounded_id));
    }
}
