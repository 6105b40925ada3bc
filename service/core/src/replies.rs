//! A batch's output tensors, as the JSON of each request's reply.

use std::collections::TryReserveError;
use std::ops::Range;

use jiter::JsonWriter;
use numpy::{PyArray1, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::outputs::{Tensor, Values};
use crate::{LARGE_BYTES, catch_panic, detach_if_large};

/// What a float takes as text, with its comma. Few take more.
const VALUE_BYTES: usize = 24;

type Written = Result<(), TryReserveError>;

impl Tensor {
    /// Item `index` among all those whose shape is the tensor's from `axis` on. `classes` name the last axis.
    fn write(&self, out: &mut JsonWriter<'_>, axis: usize, index: usize, classes: &[String]) -> Written {
        let Some(&size) = self.shape.get(axis) else {
            return match &self.values {
                // In full, so that a client's float64 is exactly the float32.
                Values::Singles(values) => out.write_f64(values[index].into()),
                Values::Doubles(values) => out.write_f64(values[index]),
                Values::Signed(values) => out.write_i64(values[index]),
                Values::Unsigned(values) => out.write_u64(values[index]),
                Values::Flags(values) => out.write_bool(values[index]),
                Values::Strings(values) => out.write_str(&values[index]),
            };
        };
        if classes.is_empty() {
            return list(out, index * size..(index + 1) * size, |out, inner| self.write(out, axis + 1, inner, &[]));
        }
        object(out, classes.iter(), |out, class| self.write(out, axis + 1, index * size + class, &[]))
    }
}

fn list(
    out: &mut JsonWriter<'_>,
    mut items: Range<usize>,
    write: impl Fn(&mut JsonWriter<'_>, usize) -> Written,
) -> Written {
    out.start_array()?;
    items.try_for_each(|item| write(out, item))?;
    out.end_array()
}

fn object<'a>(
    out: &mut JsonWriter<'_>,
    keys: impl Iterator<Item = &'a String>,
    write: impl Fn(&mut JsonWriter<'_>, usize) -> Written,
) -> Written {
    out.start_object()?;
    keys.enumerate().try_for_each(|(position, key)| out.write_key(key).and_then(|()| write(out, position)))?;
    out.end_object()
}

#[pyclass(frozen, module = "rawserve._core")]
pub struct Template {
    /// Each output's name, and its classes if it is a map.
    outputs: Vec<(String, Vec<String>)>,
    by_column: bool,
    before: Vec<u8>,
    after: Vec<u8>,
}

#[pymethods]
impl Template {
    #[new]
    fn new(outputs: Vec<(String, Vec<String>)>, by_column: bool, before: Vec<u8>, after: Vec<u8>) -> Self {
        Self { outputs, by_column, before, after }
    }

    fn encode<'py>(
        &self,
        py: Python<'py>,
        arrays: Vec<Bound<'py, PyUntypedArray>>,
        counts: Vec<usize>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        catch_panic(|| {
            let bytes = VALUE_BYTES * arrays.iter().map(PyUntypedArrayMethods::len).sum::<usize>();
            let tensors = arrays.iter().map(Tensor::new).collect::<PyResult<Vec<_>>>()?;
            let written = detach_if_large(py, bytes, || self.write_all(&tensors, &counts, bytes));
            let (json, ends) = written.map_err(|_| PyMemoryError::new_err(()))?;
            if counts.len() == 1 && json.len() >= LARGE_BYTES {
                // A copy into `bytes` would hold the GIL, and double the memory.
                return Ok(vec![PyArray1::from_vec(py, json).getattr("data")?]);
            }
            Ok(ends.windows(2).map(|bounds| PyBytes::new(py, &json[bounds[0]..bounds[1]]).into_any()).collect())
        })
    }
}

impl Template {
    /// The replies one after another, and the bounds between them. Their values will take about so many `bytes`.
    fn write_all(
        &self,
        tensors: &[Tensor],
        counts: &[usize],
        bytes: usize,
    ) -> Result<(Vec<u8>, Vec<usize>), TryReserveError> {
        let (mut json, mut bounds, mut first) = (Vec::new(), vec![0], 0);
        // Capacity that stays unused takes no memory, while growing would leave each earlier copy to be freed.
        json.try_reserve(bytes + counts.len() * (self.before.len() + self.after.len()))?;
        for count in counts {
            json.extend_from_slice(&self.before);
            let mut out = JsonWriter::new(&mut json);
            self.write(&mut out, tensors, first..first + count)?;
            out.finish();
            json.extend_from_slice(&self.after);
            bounds.push(json.len());
            first += count;
        }
        Ok((json, bounds))
    }

    /// With one output a prediction is that output's row; with several, an object by name.
    fn write(&self, out: &mut JsonWriter<'_>, tensors: &[Tensor], rows: Range<usize>) -> Written {
        let cell =
            |out: &mut JsonWriter<'_>, output: usize, row| tensors[output].write(out, 1, row, &self.outputs[output].1);
        let names = || self.outputs.iter().map(|(name, _)| name);
        match (self.outputs.len(), self.by_column) {
            (1, _) => list(out, rows, |out, row| cell(out, 0, row)),
            (_, true) => object(out, names(), |out, output| list(out, rows.clone(), |out, row| cell(out, output, row))),
            (_, false) => list(out, rows, |out, row| object(out, names(), |out, output| cell(out, output, row))),
        }
    }
}
