//! The rows of a JSON body, in any of its forms, each with the fields of the context.

use std::collections::HashSet;

use jiter::Peek;

use super::reencode::{copy_or_reencode, write_scalar};
use super::{Lines, SentRows, WantedRows};
use crate::fault::Result;
use crate::features::json_key;
use crate::input::Input;
use crate::owned::OwnedValue;
use crate::request::{COLUMNS, ROWS};
use crate::rows::{RequestRules, TableBuilder, is_named_row};
use crate::sources::json::{Json, Mark};
use crate::value::Value;

/// What JSON lacks, and the start of any reserved name.
const ODD_TEXTS: [&str; 3] = ["NaN", "Infinity", "\"_"];

/// Each key of the object here, with the place of its value. Of two equal keys the last counts, as when it was scored.
fn entries(json: &mut Json<'_>) -> Result<Vec<(String, Mark)>> {
    let (mut found, mut index) = (Vec::new(), 0);
    while let Some(key) = json.key(index)? {
        if let OwnedValue::Str(name) = key.into() {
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
struct ContextField {
    name: String,
    field: Vec<u8>,
    was_scored: bool,
}

struct Body<'a> {
    json: Json<'a>,
    wanted: &'a WantedRows,
    lines: Lines,
    /// In the order of their names.
    context: Vec<ContextField>,
    /// For each row and field of the context, whether the row has its own.
    overridden: HashSet<(usize, usize)>,
}

pub fn sent_json_rows(rules: &RequestRules, body: &[u8], tensorflow: bool, wanted: &WantedRows) -> Result<SentRows> {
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
    let unnamed = rules.features.only_name().filter(|_| tensorflow);
    if find(ROWS).is_some() { body.read_rows(unnamed) } else { body.read_columns(unnamed) }?;
    body.finish()
}

impl Body<'_> {
    fn read_context(&mut self, rules: &RequestRules, mark: &Mark) -> Result<()> {
        let lenient = RequestRules { ignore_unknown: true, ..rules.clone() };
        let mut scored = TableBuilder::new(&lenient);
        scored.read_context(&mut self.json.fork(mark))?;
        self.json.rewind(mark);
        for (name, mark) in if self.json.is_object()? { entries(&mut self.json)? } else { Vec::new() } {
            let mut field = json_key(&name);
            copy_or_reencode(&mut self.json.fork(&mark), &mut field)?;
            if self.wanted.allows(&name) {
                self.context.push(ContextField { was_scored: scored.context_holds(&name), name, field });
            }
        }
        self.context.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(())
    }

    fn in_context(&self, name: &str) -> Option<usize> {
        self.context.binary_search_by(|shared| shared.name.as_str().cmp(name)).ok()
    }

    /// Whether the row's own value, which is here, is the one to log. If not, it is consumed.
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
                Some(name) if !is_named_row(&mut self.json, name)? => self.read_cell(row, name, &json_key(name)),
                _ => self.read_row(row),
            }?;
            row += 1;
        }
        Ok(())
    }

    /// Most rows can be copied whole: they hold nothing to respell, and no name that is reserved or in a context.
    fn copy_plain_row(&mut self, row: usize) -> Result<bool> {
        let (start, sent) = (self.json.mark(), self.json.raw_value()?);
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
            self.lines.add(row, key, |out| copy_or_reencode(&mut self.json, out))?;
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

    fn finish(mut self) -> Result<SentRows> {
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
