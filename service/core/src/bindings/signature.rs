//! A model's features for Python, which joins and collates columns through them.

use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::columns::Columns;
use crate::features::{Feature, Features, OptionalInput};
use crate::{catch_panic, collate};

#[pyclass(frozen, module = "rawserve._core")]
pub struct Signature(pub Arc<Features>);

#[pymethods]
impl Signature {
    #[new]
    fn new(
        all: Vec<Feature>,
        spreads: Vec<OptionalInput>,
        repeats: Option<OptionalInput>,
        ignored: Vec<String>,
    ) -> Self {
        Self(Arc::new(Features::new(all, spreads, repeats, ignored)))
    }

    fn collate<'py>(
        &self,
        py: Python<'py>,
        parts: Vec<Bound<'py, Columns>>,
        for_session: bool,
    ) -> PyResult<collate::Batch<'py>> {
        catch_panic(|| collate::tensors(py, &self.0, &self.check_parts(&parts)?, for_session))
    }

    fn join(&self, parts: Vec<Bound<'_, Columns>>) -> PyResult<Columns> {
        let parts = self.check_parts(&parts)?;
        let rows = parts.iter().flat_map(|part| (0..part.size.rows).map(move |row| (*part, row)));
        catch_panic(|| Ok(Columns::gather(&self.0, rows, None)))
    }

    fn restore(&self, bytes: &[u8]) -> PyResult<Columns> {
        catch_panic(|| Ok(Columns::restore(&self.0, bytes)?))
    }
}

impl Signature {
    fn check_parts<'a>(&self, parts: &'a [Bound<'_, Columns>]) -> PyResult<Vec<&'a Columns>> {
        let parts: Vec<_> = parts.iter().map(Bound::get).collect();
        if parts.iter().all(|part| self.0.has_same_layout(&part.features)) {
            Ok(parts)
        } else {
            Err(PyValueError::new_err("these columns were read for other features"))
        }
    }
}
