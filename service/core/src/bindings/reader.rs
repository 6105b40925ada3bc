//! The readers that Python calls. Each feeds one source to the builder.

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::bindings::signature::Signature;
use crate::cells::Cells;
use crate::columns::Columns;
use crate::fault::{Result, Within};
use crate::features::Limits;
use crate::input::Input;
use crate::owned::OwnedValue;
use crate::request::{Decoded, read_request};
use crate::rows::{Place, RequestRules, TableBuilder};
use crate::sent::{SentRows, WantedRows, sent_json_rows};
use crate::sources::arrays::{Array, Cursor};
use crate::sources::json::Json;
use crate::sources::python::Objects;
use crate::{detach_if_large, raise_faults};

/// Copying a context into so many rows takes about as long as reading it once.
const ROWS_PER_PASS: usize = 16;

#[pyclass(frozen, subclass, module = "rawserve._core")]
pub struct Reader(RequestRules);

#[pymethods]
impl Reader {
    #[new]
    fn new(signature: &Signature, limits: Limits, ignore_unknown: bool) -> Self {
        Self(RequestRules { features: signature.0.clone(), limits, ignore_unknown })
    }

    #[pyo3(signature = (body, tensorflow=false, read_parameters=None, /))]
    fn read_json(
        &self,
        py: Python<'_>,
        body: &[u8],
        tensorflow: bool,
        read_parameters: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Decoded> {
        let read_parameters = read_parameters.map(Bound::as_unbound);
        raise_faults(py, || {
            detach_if_large(py, body.len(), || read_request(&self.0, body, tensorflow, read_parameters))
        })
    }

    fn sent_rows(&self, py: Python<'_>, body: &[u8], tensorflow: bool, wanted: WantedRows) -> PyResult<SentRows> {
        let bytes = body.len().saturating_mul(wanted.rows.div_ceil(ROWS_PER_PASS));
        raise_faults(py, || detach_if_large(py, bytes, || sent_json_rows(&self.0, body, tensorflow, &wanted)))
    }

    #[pyo3(signature = (rows, context=None, place="instances", kept=Vec::new()))]
    fn read_rows(
        &self,
        rows: Bound<'_, PyAny>,
        context: Option<Bound<'_, PyAny>>,
        place: &str,
        kept: Vec<String>,
    ) -> PyResult<Columns> {
        raise_faults(rows.py(), || {
            let mut table = TableBuilder::new(&self.0);
            table.kept = kept;
            table.read_rows(&mut Objects::new(rows), false).within(place)?;
            context.map(|context| table.read_context(&mut Objects::new(context))).transpose()?;
            table.finish(Place::Rows(place))
        })
    }

    #[pyo3(signature = (columns, rows=None, cells=None, place="inputs", context=None, kept=Vec::new()))]
    fn read_columns(
        &self,
        columns: Bound<'_, PyDict>,
        rows: Option<usize>,
        cells: Option<Cells>,
        place: &str,
        context: Option<Bound<'_, PyAny>>,
        kept: Vec<String>,
    ) -> PyResult<Columns> {
        let (py, features) = (columns.py(), &*self.0.features);
        let mut sent = Vec::new();
        for (name, column) in columns {
            let position = features.positions.get(name.extract::<&str>()?);
            sent.push((*position.ok_or_else(|| PyKeyError::new_err(name.clone().unbind()))?, column));
        }
        sent.sort_by_key(|(position, _)| *position);
        let bytes =
            sent.iter().filter_map(|(_, column)| column.cast::<Array>().ok()).map(|array| array.get().bytes).sum();
        raise_faults(py, || {
            let mut table = TableBuilder::new(&self.0);
            for (position, column) in &sent {
                match column.cast::<Array>().map(Bound::get) {
                    Ok(array) => {
                        detach_if_large(py, bytes, || read_column(&mut table, *position, Cursor::new(array), &cells))
                    }
                    Err(_) => read_column(&mut table, *position, Objects::new(column.clone()), &cells),
                }
                .within(&*features.all[*position].name)
                .within(place)?;
            }
            table.end_columns(sent.iter().map(|(position, _)| *position), rows).within(place)?;
            table.kept = kept;
            context.map(|context| table.read_context(&mut Objects::new(context))).transpose()?;
            table.finish(Place::Columns(place))
        })
    }
}

fn read_column(
    table: &mut TableBuilder<'_>,
    position: usize,
    mut input: impl Input,
    cells: &Option<Cells>,
) -> Result<()> {
    table.read_column(&mut input, position, |builder, input| match cells {
        Some(cells) => cells.read(builder, input),
        None => builder.read(input),
    })
}

#[pyfunction]
#[pyo3(signature = (body, max_nesting=usize::MAX, max_values=usize::MAX, raw=None))]
pub fn parse_json(
    py: Python<'_>,
    body: &[u8],
    max_nesting: usize,
    mut max_values: usize,
    raw: Option<(String, usize)>,
) -> PyResult<OwnedValue> {
    let parse = || {
        let mut json = Json::from_bytes(body, max_nesting)?;
        let tree = json.tree(raw.as_ref().map(|(key, depth)| (key.as_str(), *depth)), &mut max_values)?;
        json.finish().map(|()| tree)
    };
    raise_faults(py, || detach_if_large(py, body.len(), parse))
}
