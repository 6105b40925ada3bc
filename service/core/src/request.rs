//! A prediction request's JSON body: an envelope of rows or of columns, a list of rows, or one bare row.

use jiter::Peek;
use pyo3::prelude::*;

use crate::columns::Columns;
use crate::fault::{Result, Within, fault};
use crate::input::Input;
use crate::kept::Kept;
use crate::owned::OwnedValue;
use crate::rows::{Place, RequestRules, TableBuilder};
use crate::sources::json::{Json, Mark};
use crate::value::Value;

pub const ROWS: &str = "instances";
pub const COLUMNS: &str = "inputs";
const ROWS_KEY: &[u8] = br#""instances":"#;
const MAX_PARAMETER_VALUES: usize = 10_000;

/// The columns, whether they were sent as columns, the checked parameters, and the fields that those keep.
pub type Decoded = (Columns, bool, Option<Py<PyAny>>, Option<Kept>);

/// With `tensorflow`, an envelope may hold strings in base64, and leave out the name of a model's only feature.
///
/// `read_parameters` is the Python function that checks an envelope's parameters. With none, they are skipped.
pub fn read_request(
    rules: &RequestRules,
    body: &[u8],
    tensorflow: bool,
    read_parameters: Option<&Py<PyAny>>,
) -> Result<Decoded> {
    let json = Json::from_bytes(body, rules.limits.max_nesting)?;
    let mut request = Request { rules, json, tensorflow, read_parameters };
    match request.read() {
        // If the text is not JSON at all, that is what the client needs to hear.
        Err(fault) if !fault.fatal => request.json.check().and(Err(fault)),
        outcome => outcome,
    }
}

struct Request<'a> {
    rules: &'a RequestRules,
    json: Json<'a>,
    tensorflow: bool,
    read_parameters: Option<&'a Py<PyAny>>,
}

/// What one pass over the outermost object found.
#[derive(Default)]
struct Envelope<'a> {
    rows: Option<Mark>,
    columns: Option<Mark>,
    context: Option<Mark>,
    parameters: Option<Mark>,
    stray_key: Option<OwnedValue>,
    /// The rows or columns, if they could be read on that pass, as nearly always.
    table: Option<Result<TableBuilder<'a>>>,
}

impl<'a> Request<'a> {
    fn read(&mut self) -> Result<Decoded> {
        let start = self.json.mark();
        match self.json.value()? {
            Value::Object => {}
            Value::List => {
                let mut table = TableBuilder::new(self.rules);
                table.read_rows(&mut self.json, false).within(ROWS)?;
                self.json.finish()?;
                return Ok((table.finish(Place::Rows(ROWS))?, false, None, None));
            }
            other => return fault!("not_a_request", other),
        }
        let Envelope { rows, columns, context, parameters, stray_key, table } = self.scan()?;
        let Some(mark) = rows.or(columns) else { return self.read_bare_row(start).map(|row| (row, false, None, None)) };
        if let Some(key) = stray_key {
            return fault!("unknown_key", key);
        }
        if rows.is_some() && columns.is_some() {
            return fault!("rows_and_columns");
        }
        let (by_column, (parameters, keep)) = (columns.is_some(), self.check_parameters(parameters)?);
        // The rows may have been refused for a field that the parameters keep.
        let mut table = table.filter(|table| table.is_ok() || keep.is_none()).unwrap_or_else(|| {
            self.json.rewind(&mark);
            self.read_table(by_column, keep.as_deref().unwrap_or_default())
        })?;
        if let Some(context) = context {
            table.kept = keep.clone().unwrap_or_default();
            self.json.rewind(&context);
            table.read_context(&mut self.json)?;
        }
        let columns = table.finish(if by_column { Place::Columns(COLUMNS) } else { Place::Rows(ROWS) })?;
        let kept = keep.map(|names| self.read_kept(Kept::new(names, columns.size.rows), by_column, mark, context));
        Ok((columns, by_column, parameters, kept.transpose()?))
    }

    /// What Python makes of them, and the names that they keep. Null is no parameters.
    #[expect(clippy::type_complexity)]
    fn check_parameters(&mut self, mark: Option<Mark>) -> Result<(Option<Py<PyAny>>, Option<Vec<String>>)> {
        let Some((mark, check)) = mark.zip(self.read_parameters) else { return Ok((None, None)) };
        let mut json = self.json.fork_without_base64(&mark);
        let sent = match json.tree(None, &mut { MAX_PARAMETER_VALUES }) {
            Ok(OwnedValue::Null) => return Ok((None, None)),
            Ok(sent) => sent,
            Err(_) => return fault!("parameters_too_large", MAX_PARAMETER_VALUES).within("parameters"),
        };
        Python::attach(|py| {
            let checked = check.call1(py, (sent,))?;
            let keep = checked.getattr(py, "keep")?.extract(py)?;
            Ok((Some(checked), keep))
        })
    }

    fn read_kept(&mut self, mut kept: Kept, by_column: bool, mark: Mark, context: Option<Mark>) -> Result<Kept> {
        let unnamed = self.rules.features.only_name().filter(|_| self.tensorflow);
        self.json.rewind(&mark);
        if by_column {
            kept.read_columns(&mut self.json, unnamed).within(COLUMNS)?;
        } else {
            kept.read_rows(&mut self.json, unnamed)?;
        }
        context.map(|context| kept.read_context(&mut self.json.fork_without_base64(&context))).transpose()?;
        Ok(kept)
    }

    fn scan(&mut self) -> Result<Envelope<'a>> {
        let (mut found, mut index) = (Envelope::default(), 0);
        loop {
            let is_rows = self.json.try_key(index, ROWS_KEY)?;
            let Some(key) = (if is_rows { Some(Value::Str(ROWS)) } else { self.json.key(index)? }) else { break };
            index += 1;
            let is_first = found.rows.or(found.columns).is_none();
            let (slot, by_column) = match key {
                Value::Str(ROWS) => (Some(&mut found.rows), Some(false)),
                Value::Str(COLUMNS) => (Some(&mut found.columns), Some(true)),
                Value::Str("context") => (Some(&mut found.context), None),
                Value::Str("parameters") => (Some(&mut found.parameters), None),
                Value::Str("signature_name") => (None, None),
                _ => {
                    found.stray_key.get_or_insert_with(|| key.into());
                    (None, None)
                }
            };
            let mark = self.json.mark();
            slot.map(|slot| slot.replace(mark));
            if let Some(by_column) = by_column {
                found.table = is_first.then(|| self.read_table(by_column, &[]));
                match found.table {
                    Some(Ok(_)) => continue,
                    Some(Err(fault)) if fault.fatal => return Err(fault),
                    _ => self.json.rewind(&mark),
                }
            }
            self.json.skip()?;
        }
        self.json.finish().map(|()| found)
    }

    fn read_table(&mut self, by_column: bool, kept: &[String]) -> Result<TableBuilder<'a>> {
        let (mut table, features) = (TableBuilder::new(self.rules), &self.rules.features.all);
        table.kept = kept.into();
        let (unnamed, is_list) = (self.tensorflow && features.len() == 1, self.json.peek()? == Peek::Array);
        self.json.takes_base64 = self.tensorflow;
        let json = &mut self.json;
        match (by_column, is_list) {
            (true, true) if unnamed => {
                table
                    .read_column(json, 0, |builder, json| builder.read(json))
                    .within(&*features[0].name)
                    .within(COLUMNS)?;
                table.end_columns([0].into_iter(), None)?;
            }
            (true, _) => table.read_columns(json).within(COLUMNS)?,
            (false, true) => table.read_rows(json, unnamed).within(ROWS)?,
            (false, false) => {
                json.takes_base64 = false;
                return fault!("not_rows", json.value()?).within(ROWS);
            }
        }
        Ok(table)
    }

    fn read_bare_row(&mut self, start: Mark) -> Result<Columns> {
        let mut table = TableBuilder::new(self.rules);
        self.json.rewind(&start);
        if !table.read_row(&mut self.json, false)? {
            return table.no_known_feature().within("the body");
        }
        table.finish(Place::Rows(ROWS))
    }
}
