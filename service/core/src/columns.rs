//! Checked values, a column for each feature: what a request is from its reading to its batch.

use std::ops::Range;
use std::sync::Arc;

use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::element::{Element, Number};
use crate::features::{Feature, Features, Layout};
use crate::spans::{span_bytes, store, to_u32};

const MISSING: u32 = u32::MAX;

/// Every kind is ragged here: a row holds any number of values, and a missing one holds none.
///
/// Most requests are one row, whose scalars then need no allocation.
pub struct Column {
    pub values: SmallVec<[u64; 2]>,
    /// Where each row's values end, and how many items it had before any were cut off, or `MISSING`.
    rows: SmallVec<[(u32, u32); 2]>,
    /// Its one row stands for every row, as the context's does.
    pub shared: bool,
    pub signs: Signs,
}

/// Whether some id was written as 2^63 or more, and whether some was written with a minus sign.
#[derive(Clone, Copy)]
pub struct Signs {
    pub unsigned: bool,
    pub negative: bool,
}

impl Signs {
    #[inline(always)]
    pub fn note(&mut self, number: Number) {
        self.negative |= number.negative;
        self.unsigned |= !number.negative & (number.bits > i64::MAX as u64);
    }
}

impl Column {
    /// A constant, since copying a value that was just written in parts stalls the processor.
    pub const EMPTY: Self = Self {
        values: SmallVec::new_const(),
        rows: SmallVec::new_const(),
        shared: false,
        signs: Signs { unsigned: false, negative: false },
    };

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Reserves capacity for so many `times` what it holds, so that it is not moved again and again as it grows.
    pub fn reserve(&mut self, times: usize) {
        self.rows.reserve(times * self.rows.len());
        self.values.reserve(times * self.values.len());
    }

    /// `sent` is the number of items, or none for a missing row.
    #[inline]
    pub fn end_row(&mut self, sent: Option<usize>) {
        self.rows.push((to_u32(self.values.len()), sent.map_or(MISSING, to_u32)));
    }

    /// Drops later rows, and the values of an unfinished one.
    #[inline]
    pub fn truncate(&mut self, rows: usize) {
        self.rows.truncate(rows);
        self.values.truncate(self.rows.last().map_or(0, |(end, _)| *end as usize));
    }

    #[inline]
    pub fn items_sent(&self, row: usize) -> Option<usize> {
        let (_, sent) = self.rows[if self.shared { 0 } else { row }];
        (sent != MISSING).then_some(sent as usize)
    }

    /// How many of all its `rows` are missing. A scalar's row holds one value unless it is, which saves a pass.
    #[inline]
    pub fn missing(&self, feature: &Feature, rows: usize) -> usize {
        let own = match feature.layout {
            Layout::Scalar => self.rows.len() - self.values.len(),
            _ => self.rows.iter().filter(|(_, sent)| *sent == MISSING).count(),
        };
        own * if self.shared { rows } else { 1 }
    }

    /// How many values all its `rows` hold.
    pub fn all_values(&self, rows: usize) -> usize {
        self.values.len() * if self.shared { rows } else { 1 }
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[u64] {
        if self.shared {
            return &self.values;
        }
        let start = row.checked_sub(1).map_or(0, |before| self.rows[before].0);
        &self.values[start as usize..self.rows[row].0 as usize]
    }
}

/// The fields of Python's `Size`, which documents them, but for `paddings`.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub rows: usize,
    pub values: usize,
    longest_list: usize,
    pub text_bytes: usize,
}

/// The bags of a list that the graph pads, and the values of its longest.
type Padding = (usize, usize);

#[pyclass(frozen, module = "rawserve._core")]
pub struct Columns {
    pub features: Arc<Features>,
    pub columns: Vec<Column>,
    text: String,
    pub size: Size,
    /// For each padded list, in order.
    paddings: Vec<Padding>,
}

impl Columns {
    pub fn new(features: &Arc<Features>, columns: Vec<Column>, text: String, rows: usize) -> Self {
        let mut made = Self { features: features.clone(), columns, text, size: Size::default(), paddings: Vec::new() };
        made.size.rows = rows;
        (made.size, made.paddings) = made.size_of(0..rows, true);
        made
    }

    /// Whether this feature is a context's that the graph takes once, so that it need not be repeated for each row.
    #[inline]
    pub fn is_stored_once(&self, feature: &Feature, position: usize) -> bool {
        let column = &self.columns[position];
        let gains = column.shared && self.size.rows > 1 && (feature.compact || !column.values.is_empty());
        gains && !feature.spread_with.is_empty() && feature.spread_with.iter().all(|each| self.columns[*each].shared)
    }

    /// Unless these rows are the `whole`, the lists that are stored once are left out.
    pub fn size_of(&self, rows: Range<usize>, whole: bool) -> (Size, Vec<Padding>) {
        let values = rows.len().saturating_mul(self.features.row_values);
        let (mut size, mut paddings) = (Size { rows: rows.len(), values, ..Size::default() }, Vec::new());
        for &position in self.features.varying.iter().filter(|_| !rows.is_empty()) {
            let (feature, column) = (&self.features.all[position], &self.columns[position]);
            let is_once = self.is_stored_once(feature, position) && !feature.broadcast;
            let (distinct, repeats) = match column.shared {
                true if is_once => (0..usize::from(whole), 1),
                true => (0..1, rows.len()),
                false => (rows.clone(), 1),
            };
            if feature.is_ragged() {
                let lengths = distinct.clone().map(|row| column.row(row).len());
                let longest = lengths.clone().max().unwrap_or(0);
                size.values = size.values.saturating_add(repeats * lengths.sum::<usize>());
                size.longest_list = size.longest_list.max(if is_once && !feature.padded { 0 } else { longest });
                if feature.padded {
                    paddings.push((distinct.len() * repeats, longest));
                }
            }
            if feature.dtype == Element::Str {
                let spans = distinct.flat_map(|row| column.row(row));
                size.text_bytes += repeats * spans.map(|span| span_bytes(*span)).sum::<usize>();
            }
        }
        (size, paddings)
    }

    pub fn has_nul(&self) -> bool {
        self.text.contains('\0')
    }

    pub fn string(&self, span: u64) -> &str {
        let start = span as u32 as usize;
        &self.text[start..start + span_bytes(span)]
    }

    /// New columns of these rows. If all are of one `source`, what they share there is still stored once.
    pub fn gather<'a>(
        features: &Arc<Features>,
        rows: impl Iterator<Item = (&'a Self, usize)> + Clone,
        source: Option<&Self>,
    ) -> Self {
        let mut text = String::new();
        let gather = |(position, feature): (usize, &Feature)| {
            let shared = source.is_some_and(|source| source.columns[position].shared);
            let mut gathered = Column { shared, ..Column::EMPTY };
            for (source, row) in rows.clone().take(if shared { 1 } else { usize::MAX }) {
                let column = &source.columns[position];
                if feature.dtype == Element::Str {
                    gathered.values.extend(column.row(row).iter().map(|span| store(source.string(*span), &mut text)));
                } else {
                    gathered.values.extend_from_slice(column.row(row));
                }
                gathered.end_row(column.items_sent(row));
                gathered.signs.unsigned |= column.signs.unsigned;
                gathered.signs.negative |= column.signs.negative;
            }
            gathered
        };
        let columns = features.all.iter().enumerate().map(gather).collect();
        Self::new(features, columns, text, rows.count())
    }

    pub fn serialise(&self) -> std::io::Result<Vec<u8>> {
        let fields = self
            .columns
            .iter()
            .map(|each| (&each.values[..], &each.rows[..], each.shared, each.signs.unsigned, each.signs.negative));
        borsh::to_vec(&(fields.collect::<Vec<_>>(), &self.text, self.size.rows))
    }

    pub fn restore(features: &Arc<Features>, bytes: &[u8]) -> std::io::Result<Self> {
        let (columns, text, rows): (Vec<_>, _, _) = borsh::from_slice(bytes)?;
        let column = |(values, rows, shared, unsigned, negative)| Column {
            values: SmallVec::from_vec(values),
            rows: SmallVec::from_vec(rows),
            shared,
            signs: Signs { unsigned, negative },
        };
        Ok(Self::new(features, columns.into_iter().map(column).collect(), text, rows))
    }
}

#[pyfunction]
pub fn measure(parts: Vec<Bound<'_, Columns>>) -> (usize, usize, Vec<Padding>, usize, usize) {
    let (mut all, mut paddings) = (Size::default(), Vec::new());
    for Columns { size, paddings: own, .. } in parts.iter().map(Bound::get) {
        all.rows += size.rows;
        all.values += size.values;
        all.longest_list = all.longest_list.max(size.longest_list);
        all.text_bytes += size.text_bytes;
        paddings.resize(paddings.len().max(own.len()), Padding::default());
        for (joined, own) in paddings.iter_mut().zip(own) {
            *joined = (joined.0 + own.0, joined.1.max(own.1));
        }
    }
    (all.rows, all.values, paddings, all.longest_list, all.text_bytes)
}
