//! Adding a batch's counts and times to metric cells, which Python keeps in memory that all workers share.

use numpy::{PyArray1, PyArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// Counters side by side, or a histogram: a cell for each of its `bounds`, one for what is above them, and the sum.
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

    fn add(&self, py: Python<'_>, counts: Vec<f64>) -> PyResult<()> {
        self.change(py, counts.len(), |cells| cells.iter_mut().zip(counts).for_each(|(cell, count)| *cell += count))
    }

    #[pyo3(signature = (values, times=1.0, /))]
    fn observe(&self, py: Python<'_>, values: Vec<f64>, times: f64) -> PyResult<()> {
        self.change(py, self.bounds.len() + 2, |cells| {
            for value in values {
                cells[self.bounds.partition_point(|bound| *bound < value)] += times;
                cells[self.bounds.len() + 1] += times * value;
            }
        })
    }
}

impl Tally {
    fn change(&self, py: Python<'_>, count: usize, change: impl FnOnce(&mut [f64])) -> PyResult<()> {
        match self.cells.bind(py).try_readwrite()?.as_slice_mut()? {
            cells if cells.len() == count => change(cells),
            cells => return Err(PyValueError::new_err(format!("this needs {count} cells, not {}", cells.len()))),
        }
        Ok(())
    }
}
