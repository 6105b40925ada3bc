//! The fields that a request asks to get back (`keep`), as the JSON that they were sent in.

use std::ops::Range;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use crate::fault::{Result, Within, fault};
use crate::features::json_key;
use crate::input::Input;
use crate::rows::is_named_row;
use crate::sources::json::Json;
use crate::value::Value;
use crate::{catch_panic, detach_if_large};

const NULL: &[u8] = b"null";
/// A context's field comes back once for each row, so without a bound a small request could have a huge reply.
const MAX_REPEATED_BYTES: usize = 16 << 20;

/// A place in `Kept::json`, which starts with the one `null` that every absent field shares.
type Span = Range<u32>;
const ABSENT: Span = 0..NULL.len() as u32;

#[pyclass(frozen, module = "rawserve._core")]
pub struct Kept {
    names: Vec<String>,
    rows: usize,
    /// For each name, its value in each row.
    fields: Vec<Vec<Span>>,
    json: Vec<u8>,
}

/// Each `read` goes over JSON that has been read into columns already, so it is valid and has `rows` rows.
impl Kept {
    pub fn new(names: Vec<String>, rows: usize) -> Self {
        Self { fields: vec![vec![ABSENT; rows]; names.len()], names, rows, json: NULL.into() }
    }

    /// With `unnamed`, a row that is no object is the value of that feature.
    pub fn read_rows(&mut self, json: &mut Json<'_>, unnamed: Option<&str>) -> Result<()> {
        let mut row = 0;
        while json.item(row)? {
            let mut read = |kept: &mut Self, json: &mut Json<'_>, field: usize| {
                kept.fields[field][row] = kept.store(json)?;
                Ok(())
            };
            match unnamed {
                Some(name) if !is_named_row(json, name)? => self.read_field(json, self.position(name), &mut read)?,
                _ => self.read_object(json, read)?,
            }
            row += 1;
        }
        Ok(())
    }

    /// With `unnamed`, a list is the column of that feature.
    pub fn read_columns(&mut self, json: &mut Json<'_>, unnamed: Option<&str>) -> Result<()> {
        let mut read = |kept: &mut Self, json: &mut Json<'_>, field: usize| {
            kept.read_column(json, field).within(&*kept.names[field])
        };
        match unnamed {
            Some(name) if !json.is_object()? => self.read_field(json, self.position(name), &mut read),
            _ => self.read_object(json, read),
        }
    }

    /// Its values go to the rows that have none of their own.
    pub fn read_context(&mut self, json: &mut Json<'_>) -> Result<()> {
        let mut shared = vec![ABSENT; self.names.len()];
        if json.is_object()? {
            self.read_object(json, |kept, json, field| kept.store(json).map(|span| shared[field] = span))?;
        }
        if shared.iter().map(|span| span.len() * self.rows).sum::<usize>() > MAX_REPEATED_BYTES {
            return fault!("kept_too_large", MAX_REPEATED_BYTES).within("keep").within("parameters");
        }
        for (spans, shared) in self.fields.iter_mut().zip(shared) {
            spans.iter_mut().filter(|span| **span == ABSENT).for_each(|span| *span = shared.clone());
        }
        Ok(())
    }

    fn read_column(&mut self, json: &mut Json<'_>, field: usize) -> Result<()> {
        match json.value()? {
            Value::List => {}
            other => return fault!("not_a_list", other),
        }
        let (start, mut row) = (json.mark(), 0);
        let found = json.count(&start)?;
        if found != self.rows {
            return fault!("uneven_columns", found, "each feature", self.rows);
        }
        json.rewind(&start);
        while json.item(row)? {
            self.fields[field][row] = self.store(json)?;
            row += 1;
        }
        Ok(())
    }

    fn read_object(&mut self, json: &mut Json<'_>, mut read: impl ReadField) -> Result<()> {
        let mut index = 0;
        while let Some(key) = json.key(index)? {
            let field = if let Value::Str(name) = key { self.position(name) } else { None };
            self.read_field(json, field, &mut read)?;
            index += 1;
        }
        Ok(())
    }

    fn read_field(&mut self, json: &mut Json<'_>, field: Option<usize>, read: &mut impl ReadField) -> Result<()> {
        match field {
            Some(field) => read(self, json, field),
            None => json.skip(),
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|kept| kept == name)
    }

    fn store(&mut self, json: &mut Json<'_>) -> Result<Span> {
        let (sent, start) = (json.raw_value()?, self.json.len());
        if sent == NULL {
            return Ok(ABSENT);
        }
        self.json.extend_from_slice(sent);
        Ok(start as u32..u32::try_from(self.json.len()).expect("a body holds under 4 GiB"))
    }

    fn write(&self, rows: &[i64]) -> Vec<u8> {
        let mut out = vec![b'{'];
        for (field, (name, spans)) in self.names.iter().zip(&self.fields).enumerate() {
            out.extend((field > 0).then_some(b',').into_iter().chain(json_key(name)).chain([b'[']));
            for (place, span) in rows.iter().map(|row| &spans[*row as usize]).enumerate() {
                out.extend((place > 0).then_some(b','));
                out.extend_from_slice(&self.json[span.start as usize..span.end as usize]);
            }
            out.push(b']');
        }
        out.push(b'}');
        out
    }
}

/// Reads the value here for the field at this position.
trait ReadField: FnMut(&mut Kept, &mut Json<'_>, usize) -> Result<()> {}

impl<F: FnMut(&mut Kept, &mut Json<'_>, usize) -> Result<()>> ReadField for F {}

#[pymethods]
impl Kept {
    #[getter]
    fn bytes(&self) -> usize {
        self.fields.iter().flatten().map(|span| size_of::<Span>() + span.len()).sum()
    }

    fn encode(&self, py: Python<'_>, rows: PyReadonlyArray1<'_, i64>) -> PyResult<Vec<u8>> {
        let rows = rows.as_array().to_vec();
        let bytes = self.json.len() + NULL.len() * rows.len() * self.names.len();
        catch_panic(|| Ok(detach_if_large(py, bytes, || self.write(&rows))))
    }
}
