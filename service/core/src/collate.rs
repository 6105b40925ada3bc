//! Columns joined into the graph's input tensors, as NumPy arrays.

use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::columns::Columns;
use crate::element::{Element, INT64};
use crate::signature::{Feature, Features};
use crate::value::Width;

/// The number of rows, the tensors by name, and for each feature its values and its missing rows.
pub type Batch<'py> = (usize, Bound<'py, PyDict>, Vec<usize>, Vec<usize>);

pub fn tensors<'py>(py: Python<'py>, features: &Features, parts: &[&Columns]) -> PyResult<Batch<'py>> {
    let rows = parts.iter().map(|part| part.size.rows).sum();
    let (tensors, mut present, mut missing) = (PyDict::new(py), Vec::new(), Vec::new());
    for (position, feature) in features.all.iter().enumerate() {
        let cells = || parts.iter().flat_map(|part| (0..part.size.rows).map(|row| (&part.columns[position], row)));
        let absent = cells().filter(|(column, row)| column.sent(*row).is_none()).count();
        let mut items = rows - absent;
        tensors.set_item(&feature.tensors[0], values(py, feature, position, parts, absent > 0)?)?;
        if feature.is_ragged() {
            let (mut offsets, item_values) = (Vec::with_capacity(rows + 1), feature.item_values());
            items = 0;
            offsets.push(0);
            cells().for_each(|(column, row)| {
                items += column.row(row).len() / item_values;
                offsets.push(items as i64);
            });
            tensors.set_item(&feature.tensors[1], PyArray1::from_vec(py, offsets))?;
        }
        present.push(items);
        missing.push(absent);
    }
    Ok((rows, tensors, present, missing))
}

/// One feature's values, in its own type and shape. With `fill`, a missing scalar or vector gets its stand-in.
pub fn values<'py>(
    py: Python<'py>,
    feature: &Feature,
    position: usize,
    parts: &[&Columns],
    fill: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let stand_in = (fill && !feature.is_ragged()).then(|| feature.stand_in.bind(py));
    let join = Join { feature, position, parts };
    let array = match feature.dtype {
        Element::Str => {
            let strings = join.run(stand_in.cloned(), |part, span| PyString::new(py, part.string(span)).into_any());
            return shaped(py, feature, strings.into_iter().map(Bound::unbind).collect());
        }
        Element::Float(width) => {
            let stand_in = stand_in.map(|number| number.extract::<f64>()).transpose()?;
            if width == Width::Single {
                let narrow = stand_in.map(|number| number as f32);
                return shaped(py, feature, join.run(narrow, |_, bits| f64::from_bits(bits) as f32));
            }
            shaped(py, feature, join.run(stand_in, |_, bits| f64::from_bits(bits)))?
        }
        Element::Int { .. } | Element::Bool => {
            let stand_in = stand_in.map(|whole| whole.extract::<i128>()).transpose()?.map(|whole| whole as i64);
            shaped(py, feature, join.run(stand_in, |_, bits| bits as i64))?
        }
    };
    // The rarer types are left to NumPy. The builder has checked that every value fits.
    match feature.dtype {
        INT64 | Element::Float(Width::Double) => Ok(array),
        other => array.call_method1("astype", (other.name(),)),
    }
}

struct Join<'a> {
    feature: &'a Feature,
    position: usize,
    parts: &'a [&'a Columns],
}

impl Join<'_> {
    fn run<T: Clone>(&self, stand_in: Option<T>, convert: impl Fn(&Columns, u64) -> T) -> Vec<T> {
        let mut joined =
            Vec::with_capacity(self.parts.iter().map(|part| part.columns[self.position].values.len()).sum());
        for part in self.parts.iter().filter(|part| part.size.rows > 0) {
            let (column, start) = (&part.columns[self.position], joined.len());
            match &stand_in {
                None => joined.extend(column.values.iter().map(|bits| convert(part, *bits))),
                Some(stand_in) => {
                    for row in 0..column.len() {
                        joined.extend(column.row(row).iter().map(|bits| convert(part, *bits)));
                        joined.resize(start + (row + 1) * self.feature.row_values(), stand_in.clone());
                    }
                }
            }
            if column.shared {
                let end = joined.len();
                (1..part.size.rows).for_each(|_| joined.extend_from_within(start..end));
            }
        }
        joined
    }
}

fn shaped<'py, T: numpy::Element>(py: Python<'py>, feature: &Feature, values: Vec<T>) -> PyResult<Bound<'py, PyAny>> {
    let items = values.len() / feature.item_values();
    let flat = PyArray1::from_vec(py, values);
    if feature.shape.is_empty() {
        return Ok(flat.into_any());
    }
    Ok(flat.reshape([&[items], &feature.shape[..]].concat())?.into_any())
}
