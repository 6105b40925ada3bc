//! A request's rows as they were sent, for the prediction log: for each, the inside of a JSON object on one line.
//!
//! Every field ends with a comma, so that the log can add its own. The request has been scored, so it is valid.

mod body;
mod reencode;

use pyo3::prelude::*;
use pyo3::types::PyDict;

pub use self::body::sent_json_rows;
use self::reencode::reencode;
use crate::fault::Result;
use crate::features::json_key;
use crate::input::Input;
use crate::sources::arrays::{Array, Cursor};
use crate::{detach_if_large, raise_faults};

/// Each row's fields, or none if they are too many bytes.
pub type SentRows = Option<Vec<Vec<u8>>>;

/// The fields of Python's `WantedRows`.
///
/// `reserved` are the log's own names, which no field may have. Each starts with an underscore.
#[derive(FromPyObject)]
pub struct WantedRows {
    pub rows: usize,
    reserved: Vec<String>,
    most_bytes: usize,
}

impl WantedRows {
    fn allows(&self, name: &str) -> bool {
        !self.reserved.iter().any(|reserved| reserved == name)
    }
}

/// The rows so far. A name is repeated in each, and so is a context, which makes them far larger than the request.
struct Lines {
    rows: Vec<Vec<u8>>,
    room: usize,
}

impl Lines {
    fn new(wanted: &WantedRows) -> Self {
        Self { rows: vec![Vec::new(); wanted.rows], room: wanted.most_bytes }
    }

    /// Adds a field, whose value `write` spells. The caller stops once there is no room.
    fn add(&mut self, row: usize, key: &[u8], write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let line = &mut self.rows[row];
        let before = line.len();
        line.reserve(key.len() + 1);
        line.extend_from_slice(key);
        write(line)?;
        line.push(b',');
        self.room = self.room.saturating_sub(line.len() - before);
        Ok(())
    }

    fn finish(self) -> SentRows {
        (self.room > 0).then_some(self.rows)
    }
}

/// The rows of a request in tensors. `columns` has for each feature that it sent an `Array`, and whether
/// its floats must be exact.
#[pyfunction]
pub fn sent_tensor_rows(columns: &Bound<'_, PyDict>, wanted: WantedRows) -> PyResult<SentRows> {
    let (py, mut lines) = (columns.py(), Lines::new(&wanted));
    for (name, column) in columns {
        let (array, exact) = column.extract::<(Bound<'_, Array>, bool)>()?;
        let (name, array) = (name.extract::<&str>()?, array.get());
        let (key, mut cursor, mut row) = (json_key(name), Cursor::new(array), 0);
        let read = || -> Result<()> {
            while wanted.allows(name) && lines.room > 0 && cursor.item(row)? {
                lines.add(row, &key, |out| reencode(&mut cursor, exact, out))?;
                row += 1;
            }
            Ok(())
        };
        raise_faults(py, || detach_if_large(py, array.bytes, read))?;
    }
    Ok(lines.finish())
}
