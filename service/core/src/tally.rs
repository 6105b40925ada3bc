//! Adding a batch's counts and times to metric cells, which Python keeps in memory that all workers share.

use numpy::{PyArray1, PyArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::outputs::count_and_sum;

/// Counters, summaries or histograms, side by side.
///
/// A histogram has a cell for each bound, one for what is above them, and the sum.
#[pyclass(frozen, module = "rawserve._core")]
pub struct Tally {
    cells: Py<PyArray1<f64>>,
    bounds: Vec<f64>,
}

#[pymethods]
impl Tally {
    #[new]
    #[pyo3(signature = (cells, bounds=Vec::new()))]
    fn new(cells: Py<PyArray1<f64>>, bounds: Vec<f64>) -> Self {
        Self { cells, bounds }
    }

    fn add(&self, counts: &Bound<'_, PyList>) -> PyResult<()> {
        let mut cells = self.cells.bind(counts.py()).try_readwrite()?;
        let cells = cells.as_slice_mut()?;
        check_count(counts.len(), cells.len())?;
        cells.iter_mut().zip(counts).try_for_each(|(cell, count)| count.extract::<f64>().map(|count| *cell += count))
    }

    fn summarise(&self, arrays: &Bound<'_, PyList>) -> PyResult<()> {
        let mut cells = self.cells.bind(arrays.py()).try_readwrite()?;
        let cells = cells.as_slice_mut()?;
        check_count(2 * arrays.len(), cells.len())?;
        for (summary, array) in cells.chunks_mut(2).zip(arrays) {
            let (count, sum) = count_and_sum(array.cast()?)?;
            summary[0] += count;
            summary[1] += sum;
        }
        Ok(())
    }

    #[pyo3(signature = (events, times=1.0, /))]
    fn observe(&self, events: &Bound<'_, PyList>, times: f64) -> PyResult<()> {
        let (mut cells, width) = (self.cells.bind(events.py()).try_readwrite()?, self.bounds.len() + 2);
        let cells = cells.as_slice_mut()?;
        for event in events {
            let values = event.cast::<PyTuple>()?;
            check_count(values.len() * width, cells.len())?;
            for (histogram, value) in cells.chunks_mut(width).zip(values.iter_borrowed()) {
                let value = value.extract::<f64>()?;
                histogram[self.bounds.partition_point(|bound| *bound < value)] += times;
                histogram[width - 1] += times * value;
            }
        }
        Ok(())
    }
}

fn check_count(needed: usize, cells: usize) -> PyResult<()> {
    if needed == cells { Ok(()) } else { Err(PyValueError::new_err(format!("this needs {needed} cells, not {cells}"))) }
}
