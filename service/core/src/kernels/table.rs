//! A table of embeddings, read where ONNX Runtime keeps it: in its own memory, or mapped from a data file.

use super::runtime::{Attributes, Tensor};
use super::{Result, ensure};
use crate::huge_pages::use_huge_pages;
use crate::processor::{CACHE_LINE_BYTES, prefetch, vectorised};

/// How much of a table is asked for ahead of what is being read, which is about what a core can wait for at once.
const AHEAD_BYTES: usize = 8192;
const LEAST_AHEAD: usize = 8;
const MOST_AHEAD: usize = 64;
const LINE_VALUES: usize = CACHE_LINE_BYTES / size_of::<f32>();

#[derive(Clone, Copy)]
pub struct Table<'a> {
    values: &'a [f32],
    len: usize,
    pub width: usize,
    ahead: usize,
    /// Whether an embedding may reach into one more cache line than its size needs.
    straddles: bool,
}

impl<'a> Table<'a> {
    pub fn new(values: &'a [f32], width: usize) -> Self {
        let ahead = (AHEAD_BYTES / (size_of::<f32>() * width)).clamp(LEAST_AHEAD, MOST_AHEAD);
        let fits_lines = width.is_multiple_of(LINE_VALUES) || LINE_VALUES.is_multiple_of(width);
        let straddles = !(fits_lines && values.as_ptr().addr().is_multiple_of(CACHE_LINE_BYTES));
        Self { values, len: values.len() / width, width, ahead, straddles }
    }

    pub fn from_tensor(tensor: &Tensor<'a>) -> Result<Self> {
        let &[_, width @ (1..)] = tensor.shape else { return Err(format!("the table has shape {:?}", tensor.shape)) };
        Ok(Self::new(tensor.numbers("the table's values")?, width as usize))
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The part from index `first` on, which is one feature's table in a fused one.
    pub fn starting_at(self, first: i64) -> Result<Self> {
        ensure!(first as usize <= self.len(), "index {first} is outside a table of {}", self.len());
        Ok(Self { values: &self.values[first as usize * self.width..], len: self.len - first as usize, ..self })
    }

    pub fn check(&self, indices: &[i64]) -> Result<()> {
        let holds_all = vectorised(|| indices.iter().fold(true, |all, index| all & self.holds(*index)));
        if holds_all { Ok(()) } else { Err(self.index_error()) }
    }

    #[inline(always)]
    pub fn holds(&self, index: i64) -> bool {
        (index as u64) < self.len as u64
    }

    pub fn index_error(&self) -> String {
        format!("an index is outside a table of {}", self.len)
    }

    /// An embedding is so short that a call of `memcpy` would cost more than the copy.
    #[inline(always)]
    pub fn copy(&self, index: i64, output: &mut [f32]) {
        const LANES: usize = 8;
        if self.width < LANES {
            return output.copy_from_slice(self.part(index, 0, self.width));
        }
        for column in (0..self.width).step_by(LANES).map(|column| column.min(self.width - LANES)) {
            output[column..column + LANES].copy_from_slice(self.part(index, column, LANES));
        }
    }

    /// Puts a node's table, its first input, on huge pages if it is a stored one.
    pub fn put_on_huge_pages(attributes: &Attributes<'_>) {
        if let Some(Ok(table)) = attributes.constant_input(0).as_ref().map(Table::from_tensor) {
            use_huge_pages(table.values);
        }
    }

    /// Some `columns` of an embedding, from `start` on.
    #[inline(always)]
    fn part(&self, index: i64, start: usize, columns: usize) -> &'a [f32] {
        &self.values[index as usize * self.width + start..][..columns]
    }

    /// As `part`, for a hot loop: one comparison stands for every bound. None for an index outside the table.
    #[inline(always)]
    pub fn part_reader(self, start: usize, columns: usize) -> impl Fn(i64) -> Option<&'a [f32]> {
        let values = self.values.get(start..).unwrap_or_default();
        let places = (values.len() + 1).saturating_sub(columns);
        #[inline(always)]
        move |index| {
            let first = (index as usize).checked_mul(self.width).filter(|first| *first < places)?;
            Some(&values[first..][..columns])
        }
    }

    /// How many embeddings to prefetch ahead of the one that is read.
    #[inline(always)]
    pub fn ahead(&self) -> usize {
        self.ahead
    }

    #[inline(always)]
    pub fn prefetch(&self, index: i64) {
        self.prefetch_part(index, 0, self.width - 1, self.width);
    }

    /// Asks for a part before it is read. `up_to` is under a cache line from its end; as a constant, it spares a loop.
    #[inline(always)]
    pub fn prefetch_part(&self, index: i64, start: usize, up_to: usize, columns: usize) {
        let first = self.values.as_ptr().wrapping_add((index as usize).wrapping_mul(self.width).wrapping_add(start));
        for line in 0..=up_to / LINE_VALUES {
            prefetch(first.wrapping_add(line * LINE_VALUES));
        }
        if self.straddles {
            prefetch(first.wrapping_add(columns - 1));
        }
    }
}
