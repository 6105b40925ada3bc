//! Rows or columns of values into a whole request's columns, with the checks that need more than one value.
//!
//! Of several faults, the one reported does not depend on the order of an object's keys: an unknown name comes
//! first, and then the features in the model's order. Of two equal keys, the last wins.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::builder::{Builder, check_request_values, walk_list};
use crate::columns::{Column, Columns};
use crate::fault::{Result, Within, fault};
use crate::features::{Feature, Features, Layout, Limits};
use crate::input::Input;
use crate::value::Value;

/// Initial capacity, so that one row's strings are not moved as they come.
const TYPICAL_TEXT_BYTES: usize = 256;
/// After so many rows, capacity is reserved for the rest, though only for a bounded number of values.
const SAMPLE_ROWS: usize = 2;
const MAX_RESERVED_VALUES: usize = 1 << 16;

/// What every request for one model is read with.
#[derive(Clone)]
pub struct RequestRules {
    pub features: Arc<Features>,
    pub limits: Limits,
    pub ignore_unknown: bool,
}

/// How a fault's place names a row: `place[row].feature`, or `place.feature[row]`.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    Rows(&'a str),
    Columns(&'a str),
}

/// The columns of one request, while it is read.
pub struct TableBuilder<'a> {
    pub rules: &'a RequestRules,
    /// Names that a row may hold although they are no features.
    pub kept: Vec<String>,
    columns: Vec<Column>,
    /// The context's one row, once it is read.
    context: Option<Vec<Column>>,
    text: String,
    /// For each feature's position plus one, the feature that last came after it. Empty while that is the next one.
    key_order: Vec<usize>,
    /// What counts towards `max_request_values` so far.
    value_count: usize,
    rows: usize,
}

impl<'a> TableBuilder<'a> {
    pub fn new(rules: &'a RequestRules) -> Self {
        let columns = rules.features.all.iter().map(|_| Column::EMPTY).collect();
        Self {
            rules,
            kept: Vec::new(),
            columns,
            context: None,
            text: String::with_capacity(TYPICAL_TEXT_BYTES),
            key_order: Vec::new(),
            value_count: 0,
            rows: 0,
        }
    }

    /// The builder of this row of a feature. What an earlier key of the same name gave it is dropped.
    #[inline(always)]
    pub fn cell(&mut self, position: usize, row: usize) -> Builder<'_> {
        let (features, column) = (&*self.rules.features, &mut self.columns[position]);
        let feature = &features.all[position];
        if column.len() > row {
            if feature.is_ragged() {
                self.value_count -= (row..column.len()).map(|later| column.row(later).len()).sum::<usize>();
            }
            column.truncate(row);
        }
        let (missing_numbers, limits) = (&features.missing_numbers[position], &self.rules.limits);
        Builder { feature, missing_numbers, limits, column, text: &mut self.text, value_count: &mut self.value_count }
    }

    /// A list of rows. With `unnamed`, an item that is no object is the value of the only feature.
    pub fn read_rows(&mut self, input: &mut impl Input, unnamed: bool) -> Result<()> {
        let (limit, start) = (self.rules.limits.max_request_rows, input.mark());
        let (rows, outcome) = walk_list(input, limit, |input, row| {
            if row == SAMPLE_ROWS {
                self.reserve(input.remaining_ratio(&start));
            }
            self.read_row(input, unnamed).map(drop)
        })?;
        if rows > limit { fault!("max_request_rows", rows, limit) } else { outcome }
    }

    /// Returns whether the row names any feature.
    #[inline]
    pub fn read_row(&mut self, input: &mut impl Input, unnamed: bool) -> Result<bool> {
        let (row, features) = (self.rows, &*self.rules.features);
        self.count_values(features.row_values)?;
        let is_known = if unnamed && !is_named_row(input, &features.all[0].name)? {
            self.cell(0, row).read(input).within(&*features.all[0].name).map(|()| true)?
        } else if input.is_object()? {
            self.read_fields(input, |table, input, position| table.cell(position, row).read(input))? == Some(true)
        } else {
            return fault!("not_a_row", input.value()?);
        };
        self.columns.iter_mut().filter(|column| column.len() == row).for_each(|column| column.end_row(None));
        self.rows += 1;
        Ok(is_known)
    }

    /// An object of columns.
    pub fn read_columns(&mut self, input: &mut impl Input) -> Result<()> {
        if !input.is_object()? {
            return fault!("not_columns", input.value()?);
        }
        let mut sent = vec![false; self.columns.len()];
        let known = self.read_fields(input, |table, input, position| {
            sent[position] = true;
            table.read_column(input, position, |builder, input| builder.read(input))
        })?;
        if known == Some(false) {
            return self.no_known_feature();
        }
        self.end_columns((0..sent.len()).filter(|position| sent[*position]), None)
    }

    /// A list of one feature's values, each of which `read` takes to the builder.
    pub fn read_column<I: Input>(
        &mut self,
        input: &mut I,
        position: usize,
        read: impl Fn(&mut Builder<'_>, &mut I) -> Result<()>,
    ) -> Result<()> {
        match input.value()? {
            Value::List => {}
            other => return fault!("not_a_list", other),
        }
        let (limit, row_values) = (self.rules.limits.max_request_rows, self.rules.features.all[position].row_values());
        self.value_count -= self.columns[position].len() * row_values;
        self.cell(position, 0);
        let (rows, outcome) = walk_list(input, limit, |input, row| {
            self.count_values(row_values)?;
            read(&mut self.cell(position, row), input)
        })?;
        if rows > limit { fault!("max_request_rows", rows, limit) } else { outcome }
    }

    /// After `read_column`: the columns that were `sent` must be of one length, and the others are missing.
    pub fn end_columns(&mut self, sent: impl Iterator<Item = usize>, rows: Option<usize>) -> Result<()> {
        let (features, mut first) = (&self.rules.features.all, None);
        self.rows = rows.unwrap_or(0);
        for position in sent {
            let (first, found) = (*first.get_or_insert(position), self.columns[position].len());
            self.rows = self.columns[first].len();
            if found != self.rows {
                return fault!("uneven_columns", found, &*features[first].name, self.rows)
                    .within(&*features[position].name);
            }
        }
        for column in self.columns.iter_mut().filter(|column| column.len() == 0) {
            column.end_row(None);
            column.shared = true;
        }
        Ok(())
    }

    /// The features that every row shares. Null is no context.
    pub fn read_context(&mut self, input: &mut impl Input) -> Result<()> {
        if !input.is_object()? {
            return match input.value()? {
                Value::Null => Ok(()),
                other => fault!("not_a_row", other).within("context"),
            };
        }
        let mut context =
            Self { text: std::mem::take(&mut self.text), kept: self.kept.clone(), ..Self::new(self.rules) };
        context.read_row(input, false).within("context")?;
        (self.context, self.text) = (Some(context.columns), context.text);
        Ok(())
    }

    /// Whether the context gave this feature a value.
    pub fn context_holds(&self, name: &str) -> bool {
        let found = self.context.as_ref().zip(self.rules.features.positions.get(name));
        found.is_some_and(|(context, position)| context[*position].items_sent(0).is_some())
    }

    pub fn finish(mut self, place: Place<'_>) -> Result<Columns> {
        if let Some(context) = self.context.take() {
            self.apply_context(context, place)?;
        }
        self.share_absent_features();
        self.check_complete_rows(place)?;
        let columns = Columns::new(&self.rules.features, self.columns, self.text, self.rows);
        check_request_values(columns.size.values, &self.rules.limits).map(|()| columns)
    }

    pub fn no_known_feature<T>(&self) -> Result<T> {
        fault!("no_known_feature", self.rules.features.names())
    }

    fn reserve(&mut self, times: usize) {
        let times = (times + times / 8).min(MAX_RESERVED_VALUES / (self.value_count + self.text.len() / 8).max(1));
        self.columns.iter_mut().for_each(|column| column.reserve(times));
        self.text.reserve(times * self.text.len());
    }

    fn record_key_order(&mut self, after: usize, position: usize) -> usize {
        if self.rows > 0 {
            self.key_order.extend(self.key_order.len()..=self.columns.len());
            self.key_order[after] = position;
        }
        position
    }

    fn is_kept_or_ignored(&self, key: Value<'_>) -> bool {
        let Value::Str(name) = key else { return false };
        self.kept.iter().any(|kept| kept == name) || self.rules.features.ignored.contains(name)
    }

    #[inline]
    fn count_values(&mut self, values: usize) -> Result<()> {
        self.value_count = self.value_count.saturating_add(values);
        check_request_values(self.value_count, &self.rules.limits)
    }

    /// Calls `read` at each feature's value. Returns whether any key was a feature's, or none for an empty object.
    #[inline]
    fn read_fields<I: Input>(
        &mut self,
        input: &mut I,
        mut read: impl FnMut(&mut Self, &mut I, usize) -> Result<()>,
    ) -> Result<Option<bool>> {
        let features = &*self.rules.features;
        let (mut faults, mut index, mut next) = (BTreeMap::new(), 0, 0);
        loop {
            // Most clients send the features in the model's order, and nearly all in the same order in every row.
            let expected = self.key_order.get(next).copied().unwrap_or(next);
            let is_expected = features.json_keys.get(expected).map_or(Ok(false), |key| input.try_key(index, key))?;
            index += 1;
            let position = if is_expected {
                expected
            } else {
                let Some(key) = input.key(index - 1)? else { break };
                match if let Value::Str(name) = key { features.positions.get(name) } else { None } {
                    Some(position) => self.record_key_order(next, *position),
                    None if self.rules.ignore_unknown || self.is_kept_or_ignored(key) => {
                        input.skip()?;
                        continue;
                    }
                    None => return fault!("unknown_feature", key, features.names()),
                }
            };
            next = position + 1;
            let start = input.mark();
            match read(self, input, position) {
                Ok(()) if faults.is_empty() => {}
                Ok(()) => drop(faults.remove(&position)),
                Err(fault) if fault.fatal => return Err(fault),
                Err(fault) => {
                    faults.insert(position, fault);
                    let column = &mut self.columns[position];
                    column.truncate(column.len());
                    input.rewind(&start);
                    input.skip()?;
                }
            }
        }
        match faults.pop_first() {
            Some((position, fault)) => Err(fault).within(&*features.all[position].name),
            None => Ok((index > 1).then_some(next > 0)),
        }
    }

    /// Puts the context's values in place of the rows' own, which must be missing.
    fn apply_context(&mut self, context: Vec<Column>, place: Place<'_>) -> Result<()> {
        let shared: Vec<_> =
            context.into_iter().enumerate().filter(|(_, column)| column.items_sent(0).is_some()).collect();
        for row in 0..self.rows {
            if let Some((position, _)) =
                shared.iter().find(|(position, _)| self.columns[*position].items_sent(row).is_some())
            {
                let (Place::Rows(outer) | Place::Columns(outer)) = place;
                return self.locate(fault!("also_in_context"), Place::Rows(outer), row, *position);
            }
        }
        for (position, mut column) in shared {
            column.shared = true;
            self.columns[position] = column;
        }
        Ok(())
    }

    /// A feature that no row has is the same in all, and must not keep the rest of a context from being stored once.
    fn share_absent_features(&mut self) {
        if self.rows < 2 {
            return;
        }
        for (column, feature) in self.columns.iter_mut().zip(&self.rules.features.all) {
            if feature.compact && !column.shared && (0..self.rows).all(|row| column.items_sent(row).is_none()) {
                column.truncate(1);
                column.shared = true;
            }
        }
    }

    fn check_complete_rows(&self, place: Place<'_>) -> Result<()> {
        let features = &*self.rules.features;
        for row in 0..self.rows {
            if let Some(position) =
                features.required.iter().find(|position| self.columns[**position].items_sent(row).is_none())
            {
                let fault =
                    if features.all[*position].is_plain { fault!("required_plain") } else { fault!("required") };
                return self.locate(fault, place, row, *position);
            }
            for &position in &features.restricted {
                let column = &self.columns[position];
                if row > 0 && column.shared {
                    continue;
                }
                let outcome = check_domain(&features.all[position], column.row(row), &self.text);
                match outcome {
                    Ok(()) => {}
                    _ if column.shared => return outcome.within(&*features.all[position].name).within("context"),
                    _ => return self.locate(outcome, place, row, position),
                }
            }
            // One weight too many would shift the weights of every later row in the batch.
            for &(listed, weights) in &features.weighted {
                let [wanted, found] =
                    [listed, weights].map(|position| self.columns[position].items_sent(row).unwrap_or(0));
                if found != wanted {
                    let uneven = fault!("weights", found, &*features.all[listed].name, wanted);
                    return self.locate(uneven, place, row, weights);
                }
            }
        }
        Ok(())
    }

    fn locate(&self, fault: Result<()>, place: Place<'_>, row: usize, position: usize) -> Result<()> {
        let name = &*self.rules.features.all[position].name;
        match place {
            Place::Rows(outer) => fault.within(name).within(row).within(outer),
            Place::Columns(outer) => fault.within(row).within(name).within(outer),
        }
    }
}

/// Whether the object here is a row. TF Serving's `{"b64": ...}` is a string, unless that is the feature's name.
pub fn is_named_row(input: &mut impl Input, name: &str) -> Result<bool> {
    let start = input.mark();
    let is_row = input.is_object()? && (name == "b64" || matches!(input.value(), Ok(Value::Object)));
    input.rewind(&start);
    Ok(is_row)
}

/// Checks one row's `values`, whose strings are in `text`, against what the graph can take.
fn check_domain(feature: &Feature, values: &[u64], text: &str) -> Result<()> {
    let mut bounds = feature.bounds.iter().cycle();
    for (at, bits) in values.iter().enumerate() {
        let mut outcome = bounds.next().map_or(Ok(()), |bounds| bounds.check(feature.dtype, *bits, text));
        if let Some(choices) = &feature.choices {
            outcome = outcome.and_then(|()| choices.check(*bits, text));
        }
        if outcome.is_err() {
            return locate_in_row(outcome, feature, at);
        }
    }
    Ok(())
}

/// Names the place of a row's value in its nested lists.
#[cold]
fn locate_in_row(mut fault: Result<()>, feature: &Feature, mut at: usize) -> Result<()> {
    if feature.layout == Layout::Scalar {
        return fault;
    }
    for size in feature.shape.iter().rev() {
        fault = fault.within(at % size);
        at /= size;
    }
    if feature.is_ragged() { fault.within(at) } else { fault }
}
