//! Columns joined into the graph's input tensors, as NumPy arrays.

use numpy::{PyArray1, PyArrayMethods, PyFixedString};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::columns::Columns;
use crate::element::{Element, INT64};
use crate::features::{Feature, Features};
use crate::floats::Width;
use crate::hashing::Hashing;
use crate::spans::span_bytes;
use crate::spreads;

/// The number of rows, the tensors by name, and for each feature its values and its missing rows.
pub type Batch<'py> = (usize, Bound<'py, PyDict>, Vec<usize>, Vec<usize>);

/// `for_session` allows strings as bytes of one width in place of `str` objects, and lists that are stored once.
pub fn tensors<'py>(
    py: Python<'py>,
    features: &Features,
    parts: &[&Columns],
    for_session: bool,
) -> PyResult<Batch<'py>> {
    let rows = parts.iter().map(|part| part.size.rows).sum();
    let packed = for_session && !parts.iter().any(|part| part.has_nul());
    let (tensors, count) = (PyDict::new(py), features.all.len());
    let (mut present, mut missing) = (Vec::with_capacity(count), Vec::with_capacity(count));
    for (position, feature) in features.all.iter().enumerate() {
        let absent = parts.iter().map(|part| part.columns[position].missing(feature, part.size.rows)).sum();
        let join =
            JoinedColumn { feature, position, parts, fill: absent > 0 && !feature.is_ragged(), spread: for_session };
        let special = match &feature.hashing {
            Some(hashing) => Some(join.buckets(py, hashing)?),
            None if packed && feature.dtype == Element::Str => join.packed_strings(py)?,
            None => None,
        };
        tensors.set_item(&feature.tensors[0], special.map_or_else(|| join.values(py), Ok)?)?;
        if feature.is_ragged() {
            let values = parts.iter().map(|part| part.columns[position].all_values(part.size.rows));
            present.push(values.sum::<usize>() / feature.item_values());
            tensors.set_item(&feature.tensors[1], PyArray1::from_vec(py, join.offsets(rows)))?;
        } else {
            present.push(rows - absent);
        }
        missing.push(absent);
    }
    if for_session {
        spreads::add(&tensors, features, parts)?;
    }
    Ok((rows, tensors, present, missing))
}

/// One feature's column in each of the `parts`.
pub struct JoinedColumn<'a> {
    pub feature: &'a Feature,
    pub position: usize,
    pub parts: &'a [&'a Columns],
    /// Whether a missing scalar or vector gets its stand-in.
    pub fill: bool,
    /// Whether a list that is stored once comes once.
    pub spread: bool,
}

impl<'a> JoinedColumn<'a> {
    /// In the feature's own type and shape.
    pub fn values<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (feature, stand_in) = (self.feature, self.stand_in(py));
        let array = match feature.dtype {
            Element::Str => {
                let strings =
                    self.concatenate(stand_in.cloned(), |part, span| PyString::new(py, part.string(span)).into_any());
                return shaped_array(py, feature, strings.into_iter().map(Bound::unbind).collect());
            }
            Element::Float(width) => {
                let stand_in = stand_in.map(|number| number.extract::<f64>()).transpose()?;
                if width == Width::Single {
                    let narrow = stand_in.map(|number| number as f32);
                    return shaped_array(py, feature, self.concatenate(narrow, |_, bits| f64::from_bits(bits) as f32));
                }
                shaped_array(py, feature, self.concatenate(stand_in, |_, bits| f64::from_bits(bits)))?
            }
            Element::Int { .. } | Element::Bool | Element::Time => {
                let stand_in =
                    stand_in.map(|integer| integer.extract::<i128>()).transpose()?.map(|integer| integer as i64);
                shaped_array(py, feature, self.concatenate(stand_in, |_, bits| bits as i64))?
            }
        };
        // The rarer types are left to NumPy. The builder has checked that every value fits.
        match feature.dtype {
            INT64 | Element::Time | Element::Float(Width::Double) => Ok(array),
            other => array.call_method1("astype", (other.name(),)),
        }
    }

    fn buckets<'py>(&self, py: Python<'py>, hashing: &Hashing) -> PyResult<Bound<'py, PyAny>> {
        let bucket = |part: &Columns, bits| match self.feature.dtype {
            Element::Str => hashing.bucket_of_text(part.string(bits)),
            _ => hashing.bucket_of_id(bits),
        };
        shaped_array(py, self.feature, self.concatenate(self.fill.then_some(hashing.missing), bucket))
    }

    /// None if a string does not fit the widest slot. ONNX Runtime reads each slot up to its first NUL.
    fn packed_strings<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let stand_in = self.stand_in(py).map(|text| text.extract::<&str>()).transpose()?;
        let spans = self.parts.iter().flat_map(|part| &part.columns[self.position].values);
        match spans.map(|span| span_bytes(*span)).chain(stand_in.map(str::len)).max().unwrap_or(0) {
            _ if stand_in.is_some_and(|text| text.contains('\0')) => Ok(None),
            0..24 => self.in_slots::<24>(py, stand_in).map(Some),
            24..64 => self.in_slots::<64>(py, stand_in).map(Some),
            _ => Ok(None),
        }
    }

    fn in_slots<'py, const BYTES: usize>(
        &self,
        py: Python<'py>,
        stand_in: Option<&str>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let strings = self.concatenate(stand_in, Columns::string);
        // They are filled in place, since moving a slot that was just written in parts stalls the processor.
        let mut slots = vec![PyFixedString([0; BYTES]); strings.len()];
        for (slot, text) in slots.iter_mut().zip(strings) {
            slot.0[..text.len()].copy_from_slice(text.as_bytes());
        }
        shaped_array(py, self.feature, slots)
    }

    fn offsets(&self, rows: usize) -> Vec<i64> {
        let (mut offsets, mut end) = (Vec::with_capacity(rows + 1), 0);
        offsets.push(end);
        for part in self.parts {
            let column = &part.columns[self.position];
            if self.is_emitted_once(part) {
                end += column.values.len() as i64;
                offsets.resize(offsets.len() + if self.feature.compact { 1 } else { part.size.rows }, end);
                continue;
            }
            offsets.extend((0..part.size.rows).map(|row| {
                end += column.row(row).len() as i64;
                end
            }));
        }
        if let item_values @ 2.. = self.feature.item_values() {
            offsets.iter_mut().for_each(|offset| *offset /= item_values as i64);
        }
        offsets
    }

    fn is_emitted_once(&self, part: &Columns) -> bool {
        self.spread && part.is_stored_once(self.feature, self.position)
    }

    fn stand_in<'py>(&self, py: Python<'py>) -> Option<&Bound<'py, PyAny>> {
        self.fill.then(|| self.feature.stand_in.bind(py))
    }

    /// Every part's values, with the `stand_in` where one is missing, and a shared row as often as the graph needs it.
    fn concatenate<T: Clone>(&self, stand_in: Option<T>, convert: impl Fn(&'a Columns, u64) -> T) -> Vec<T> {
        let mut joined =
            Vec::with_capacity(self.parts.iter().map(|part| part.columns[self.position].values.len()).sum());
        for part in self.parts.iter().filter(|part| part.size.rows > 0) {
            let (column, start) = (&part.columns[self.position], joined.len());
            match &stand_in {
                None if column.values.len() == 1 => joined.push(convert(part, column.values[0])),
                None => joined.extend(column.values.iter().map(|bits| convert(part, *bits))),
                Some(stand_in) => {
                    for row in 0..column.len() {
                        joined.extend(column.row(row).iter().map(|bits| convert(part, *bits)));
                        joined.resize(start + (row + 1) * self.feature.row_values(), stand_in.clone());
                    }
                }
            }
            if column.shared && !self.is_emitted_once(part) {
                let end = joined.len();
                (1..part.size.rows).for_each(|_| joined.extend_from_within(start..end));
            }
        }
        joined
    }
}

fn shaped_array<'py, T: numpy::Element>(
    py: Python<'py>,
    feature: &Feature,
    values: Vec<T>,
) -> PyResult<Bound<'py, PyAny>> {
    let (count, flat) = (values.len(), PyArray1::from_vec(py, values));
    if feature.shape.is_empty() {
        return Ok(flat.into_any());
    }
    Ok(flat.reshape([&[count / feature.item_values()], &feature.shape[..]].concat())?.into_any())
}
