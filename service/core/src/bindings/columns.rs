//! The methods of `Columns` that Python calls.

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;

use crate::collate::JoinedColumn;
use crate::columns::Columns;
use crate::element::Element;
use crate::{catch_panic, detach_if_large};

#[pymethods]
impl Columns {
    fn __len__(&self) -> usize {
        self.size.rows
    }

    #[getter]
    fn values(&self) -> usize {
        self.size.values
    }

    fn row_sizes<'py>(&self, py: Python<'py>) -> [Bound<'py, PyArray1<i64>>; 3] {
        let row_size = |row| {
            let (size, paddings) = self.size_of(row..row + 1, false);
            [size.values, paddings.iter().map(|(_, longest)| *longest).max().unwrap_or(0), size.text_bytes]
        };
        let sizes: Vec<_> = (0..self.size.rows).map(row_size).collect();
        [0, 1, 2].map(|field| PyArray1::from_iter(py, sizes.iter().map(|size| size[field] as i64)))
    }

    fn take(&self, py: Python<'_>, rows: PyReadonlyArray1<'_, i64>) -> PyResult<Self> {
        let rows: Vec<_> = rows.as_array().iter().map(|row| (self, *row as usize)).collect();
        if rows.iter().any(|(_, row)| *row >= self.size.rows) {
            return Err(PyIndexError::new_err("no such row"));
        }
        let bytes = (8 * self.size.values + self.size.text_bytes) / self.size.rows.max(1) * rows.len();
        catch_panic(|| {
            Ok(detach_if_large(py, bytes, || Self::gather(&self.features, rows.iter().copied(), Some(self))))
        })
    }

    fn present<'py>(&self, py: Python<'py>, position: usize) -> PyResult<Bound<'py, PyAny>> {
        catch_panic(|| {
            JoinedColumn { feature: &self.features.all[position], position, parts: &[self], fill: false, spread: false }
                .values(py)
        })
    }

    fn gaps<'py>(&self, py: Python<'py>, position: usize) -> PyResult<Bound<'py, PyArray1<bool>>> {
        let is_missing = |row| self.columns[position].items_sent(row).is_none();
        catch_panic(|| Ok(PyArray1::from_iter(py, (0..self.size.rows).map(is_missing))))
    }

    fn fingerprints<'py>(&self, py: Python<'py>, position: usize) -> PyResult<Bound<'py, PyArray1<u64>>> {
        let mut bytes = Vec::new();
        let fingerprint = |row| {
            bytes.clear();
            for &bits in self.columns[position].row(row) {
                let is_text = self.features.all[position].dtype == Element::Str;
                let value = if is_text { farmhash2::fingerprint64(self.string(bits).as_bytes()) } else { bits };
                bytes.extend(value.to_le_bytes());
            }
            farmhash2::fingerprint64(&bytes)
        };
        catch_panic(|| Ok(PyArray1::from_iter(py, (0..self.size.rows).map(fingerprint))))
    }

    fn spelling(&self, position: usize) -> PyResult<(bool, bool)> {
        catch_panic(|| Ok((self.columns[position].signs.unsigned, self.columns[position].signs.negative)))
    }

    fn dump(&self) -> PyResult<Vec<u8>> {
        Ok(self.serialise()?)
    }
}
