//! A request's rows as they were sent, for the prediction log: for each, the inside of a JSON object on one line.
//!
//! Every field ends with a comma, so that the log can add its own. The request has been scored, so it is valid.

use std::collections::HashSet;
use std::io::Write;

use jiter::{JsonWriter, Peek};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::fault::Result;
use crate::rows::{Rules, Table, names_its_feature};
use crate::signature::json_key;
use crate::sources::arrays::{Array, Cursor};
use crate::sources::json::{Json, Mark};
use crate::sources::request::{COLUMNS, ROWS};
use crate::value::{Input, Owned, Value, Width};
use crate::{contain, detach_if_large};

const ODD_TEXTS: [&str; 3] = ["NaN", "Infinity", "\"_"];

/// Each row's fields, or none if they are too many bytes.
pub type Rows = Option<Vec<Vec<u8>>>;

/// `reserved` are the log's own names, which no field may have. Each starts with an underscore.
#[derive(FromPyObject)]
pub struct Wanted {
    pub rows: usize,
    reserved: Vec<String>,
    most_bytes: usize,
}

impl Wanted {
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
    fn new(wanted: &Wanted) -> Self {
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

    fn finish(self) -> Rows {
        (self.room > 0).then_some(self.rows)
    }
}

/// The value here, spelt anew. JSON has no NaN, so that becomes null, which means the same to every reader of ours.
///
/// A narrow float is spelt as its sender wrote it, unless it must be `exact`, as for a feature of a wider type.
fn respell(input: &mut impl Input, exact: bool, out: &mut Vec<u8>) -> Result<()> {
    let mut index = 0;
    match input.value()? {
        Value::List => {
            out.push(b'[');
            while input.item(index)? {
                out.extend((index > 0).then_some(b','));
                respell(input, exact, out)?;
                index += 1;
            }
            out.push(b']');
        }
        Value::Object => {
            out.push(b'{');
            while let Some(key) = input.key(index)? {
                out.extend((index > 0).then_some(b','));
                write_scalar(key, out);
                out.push(b':');
                respell(input, exact, out)?;
                index += 1;
            }
            out.push(b'}');
        }
        Value::Float(number, _) if exact => write_scalar(Value::Float(number, Width::Double), out),
        scalar => write_scalar(scalar, out),
    }
    Ok(())
}

fn write_scalar(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::BigInt(literal) | Value::BrokenStr(literal) => return out.extend_from_slice(literal.as_bytes()),
        Value::Int(whole) => return write!(out, "{whole}").expect("a value fits in memory"),
        _ => {}
    }
    let mut writer = JsonWriter::new(out);
    let written = match value {
        Value::Str(text) => writer.write_str(text),
        Value::Bool(flag) => writer.write_bool(flag),
        _ => match value.into() {
            Owned::Float(number) if number.is_finite() => writer.write_f64(number),
            _ => writer.write_null(),
        },
    };
    written.expect("a value fits in memory");
    writer.finish();
}

/// The value here, byte for byte, unless it may hold a line break, NaN, Infinity or a string in base64.
fn copy(json: &mut Json<'_>, out: &mut Vec<u8>) -> Result<()> {
    let (start, sent) = (json.mark(), json.pass_raw()?);
    let is_odd = |found, byte: &u8| found | matches!(byte, b'\n' | b'\r' | b'N' | b'I' | b'{');
    if sent[0] != b'"' && sent.iter().fold(false, is_odd) {
        // A field that no feature has was never decoded, so its base64 may be anything.
        let before = out.len();
        return respell(&mut json.alike_at(&start), false, out).or_else(|_| {
            out.truncate(before);
            respell(&mut json.plain_at(&start), false, out)
        });
    }
    out.extend_from_slice(sent);
    Ok(())
}

/// Each key of the object here, with the place of its value. Of two equal keys the last counts, as when it was scored.
fn entries(json: &mut Json<'_>) -> Result<Vec<(String, Mark)>> {
    let (mut found, mut index) = (Vec::new(), 0);
    while let Some(key) = json.key(index)? {
        if let Owned::Str(name) = key.into() {
            found.push((name, json.mark()));
        }
        json.skip()?;
        index += 1;
    }
    let mut seen = HashSet::new();
    let mut last: Vec<_> = found.into_iter().rev().filter(|(name, _)| seen.insert(name.clone())).collect();
    last.reverse();
    Ok(last)
}

/// A field of the context. If it is a feature's and was not missing there, a row's own can only have been missing.
struct Shared {
    name: String,
    field: Vec<u8>,
    was_scored: bool,
}

struct Body<'a> {
    json: Json<'a>,
    wanted: &'a Wanted,
    lines: Lines,
    /// In the order of their names.
    context: Vec<Shared>,
    /// For each row and field of the context, whether the row has its own.
    overridden: HashSet<(usize, usize)>,
}

pub fn from_json(rules: &Rules, body: &[u8], tensorflow: bool, wanted: &Wanted) -> Result<Rows> {
    let mut json = Json::from_bytes(body, rules.limits.max_nesting)?;
    let start = json.mark();
    let is_object = json.is_object()?;
    let envelope = if is_object { entries(&mut json)? } else { vec![(ROWS.into(), start)] };
    let find = |key| envelope.iter().find(|(name, _)| name == key).map(|(_, mark)| *mark);
    let mut body = Body { json, wanted, lines: Lines::new(wanted), context: Vec::new(), overridden: HashSet::new() };
    let Some(table) = find(ROWS).or(find(COLUMNS)) else {
        body.json.rewind(&start);
        return body.read_row(0).map(|()| body.lines.finish());
    };
    // Only an envelope has the forms that TF Serving adds.
    let tensorflow = tensorflow && is_object;
    body.json.takes_base64 = tensorflow;
    find("context").map(|mark| body.read_context(rules, &mark)).transpose()?;
    body.json.rewind(&table);
    let unnamed = (tensorflow && rules.features.all.len() == 1).then(|| &*rules.features.all[0].name);
    if find(ROWS).is_some() { body.read_rows(unnamed) } else { body.read_columns(unnamed) }?;
    body.finish()
}

impl Body<'_> {
    fn read_context(&mut self, rules: &Rules, mark: &Mark) -> Result<()> {
        let lenient = Rules { ignore_unknown: true, ..rules.clone() };
        let mut scored = Table::new(&lenient);
        scored.read_context(&mut self.json.alike_at(mark))?;
        self.json.rewind(mark);
        for (name, mark) in if self.json.is_object()? { entries(&mut self.json)? } else { Vec::new() } {
            let mut field = json_key(&name);
            copy(&mut self.json.alike_at(&mark), &mut field)?;
            if self.wanted.allows(&name) {
                self.context.push(Shared { was_scored: scored.context_holds(&name), name, field });
            }
        }
        self.context.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(())
    }

    fn in_context(&self, name: &str) -> Option<usize> {
        self.context.binary_search_by(|shared| shared.name.as_str().cmp(name)).ok()
    }

    /// Whether the row's own value, which is here, is the one to log. If not, it is passed.
    fn keeps_own(&mut self, row: usize, shared: Option<usize>) -> Result<bool> {
        let Some(shared) = shared else { return Ok(true) };
        if self.context[shared].was_scored || self.json.peek()? == Peek::Null {
            return self.json.skip().map(|()| false);
        }
        self.overridden.insert((row, shared));
        Ok(true)
    }

    fn read_rows(&mut self, unnamed: Option<&str>) -> Result<()> {
        let mut row = 0;
        while self.json.item(row)? {
            match unnamed {
                Some(name) if !names_its_feature(&mut self.json, name)? => self.read_cell(row, name, &json_key(name)),
                _ => self.read_row(row),
            }?;
            row += 1;
        }
        Ok(())
    }

    /// Most rows can be copied whole: they hold nothing to respell, and no name that is reserved or in a context.
    fn copy_plain_row(&mut self, row: usize) -> Result<bool> {
        let (start, sent) = (self.json.mark(), self.json.pass_raw()?);
        let inside = simdutf8::basic::from_utf8(&sent[1..sent.len() - 1]).unwrap_or_default().trim();
        let is_odd = |found, byte: u8| found | matches!(byte, b'\n' | b'\r' | b'\\' | b'{');
        if inside.is_empty() || inside.bytes().fold(false, is_odd) || ODD_TEXTS.iter().any(|odd| inside.contains(odd)) {
            self.json.rewind(&start);
            return Ok(false);
        }
        self.lines.add(row, inside.as_bytes(), |_| Ok(())).map(|()| true)
    }

    fn read_row(&mut self, row: usize) -> Result<()> {
        if self.context.is_empty() && self.lines.room > 0 && self.copy_plain_row(row)? {
            return Ok(());
        }
        let (mut index, mut name, mut key) = (0, String::new(), Vec::new());
        while let Some(sent) = self.json.key(index)? {
            name.clear();
            key.clear();
            name.push_str(if let Value::Str(text) = sent { text } else { "" });
            write_scalar(sent, &mut key);
            key.push(b':');
            self.read_cell(row, &name, &key)?;
            index += 1;
        }
        Ok(())
    }

    fn read_cell(&mut self, row: usize, name: &str, key: &[u8]) -> Result<()> {
        if self.lines.room == 0 || !self.wanted.allows(name) {
            return self.json.skip();
        }
        if self.keeps_own(row, self.in_context(name))? {
            self.lines.add(row, key, |out| copy(&mut self.json, out))?;
        }
        Ok(())
    }

    /// A column that no feature has may be anything, and is left out unless it has a value for each row.
    fn read_columns(&mut self, unnamed: Option<&str>) -> Result<()> {
        let columns = match unnamed {
            Some(name) if !self.json.is_object()? => vec![(name.into(), self.json.mark())],
            _ => entries(&mut self.json)?,
        };
        for (name, mark) in columns {
            self.json.rewind(&mark);
            if self.json.peek()? == Peek::Array && self.json.count(&mark)? == self.wanted.rows {
                self.json.rewind(&mark);
                let (key, mut row) = (json_key(&name), 0);
                while self.json.item(row)? {
                    self.read_cell(row, &name, &key)?;
                    row += 1;
                }
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Rows> {
        for row in 0..self.wanted.rows {
            for (position, shared) in self.context.iter().enumerate() {
                if self.lines.room == 0 {
                    return Ok(None);
                }
                if !self.overridden.contains(&(row, position)) {
                    self.lines.add(row, &shared.field, |_| Ok(()))?;
                }
            }
        }
        Ok(self.lines.finish())
    }
}

/// The rows of a request in tensors. `columns` has for each feature that it sent an `Array`, and whether
/// its floats must be exact.
#[pyfunction]
pub fn sent_tensor_rows(columns: &Bound<'_, PyDict>, wanted: Wanted) -> PyResult<Rows> {
    let (py, mut lines) = (columns.py(), Lines::new(&wanted));
    for (name, column) in columns {
        let (array, exact) = column.extract::<(Bound<'_, Array>, bool)>()?;
        let (name, array) = (name.extract::<&str>()?, array.get());
        let (key, mut cursor, mut row) = (json_key(name), Cursor::new(array), 0);
        let read = || -> Result<()> {
            while wanted.allows(name) && lines.room > 0 && cursor.item(row)? {
                lines.add(row, &key, |out| respell(&mut cursor, exact, out))?;
                row += 1;
            }
            Ok(())
        };
        contain(|| detach_if_large(py, array.bytes, read).map_err(|fault| fault.raise(py)))?;
    }
    Ok(lines.finish())
}
