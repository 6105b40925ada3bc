//! The optional inputs that tell a graph which rows share a bag or a context. `rawserve/signature/spreads.py` explains them.

use std::iter::repeat_n;

use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::columns::Columns;
use crate::features::{Features, OptionalInput};

/// Adds the inputs that this batch needs. With no list stored once, it needs none.
pub fn add(tensors: &Bound<'_, PyDict>, features: &Features, parts: &[&Columns]) -> PyResult<()> {
    let is_needed = |(_, lists): &&OptionalInput| {
        parts.iter().any(|part| lists.iter().any(|position| part.is_stored_once(&features.all[*position], *position)))
    };
    for (name, lists) in features.spreads.iter().filter(is_needed) {
        tensors.set_item(name, PyArray1::from_vec(tensors.py(), bags_of_rows(features, lists, parts)))?;
    }
    if let Some((name, lists)) = features.repeats.as_ref().filter(is_needed) {
        tensors.set_item(name, PyArray1::from_vec(tensors.py(), repeats(features, lists, parts)))?;
    }
    Ok(())
}

fn bags_of_rows(features: &Features, lists: &[usize], parts: &[&Columns]) -> Vec<i64> {
    let (mut bags, mut first) = (Vec::new(), 0);
    for &position in lists {
        let feature = &features.all[position];
        for part in parts {
            let is_once = part.is_stored_once(feature, position);
            bags.extend((0..part.size.rows).map(|row| if is_once { first } else { first + row } as i64));
            first += if is_once && feature.compact { 1 } else { part.size.rows };
        }
    }
    bags
}

/// For each value of these features, the rows that it stands for. The graph takes one entry more.
fn repeats(features: &Features, lists: &[usize], parts: &[&Columns]) -> Vec<i64> {
    let mut repeats = Vec::new();
    for &position in lists {
        for part in parts {
            let (column, rows) = (&part.columns[position], part.size.rows);
            let feature = &features.all[position];
            let (each, bags) = if part.is_stored_once(feature, position) { (rows, 1) } else { (1, rows) };
            // A missing scalar has its stand-in.
            let values = if feature.is_ragged() { column.all_values(bags) } else { bags };
            repeats.extend(repeat_n(each as i64, values));
        }
    }
    repeats.push(0);
    repeats
}
