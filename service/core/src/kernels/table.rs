//! A table of embeddings, read where ONNX Runtime keeps it: in its own memory, or mapped from a data file.

use super::column_slice::ColumnSlice;
use super::runtime::{Attributes, Tensor};
use super::{Result, ensure};
use crate::huge_pages::use_huge_pages;
use crate::processor::Instructions;

/// How much of a table is prefetched ahead of what is being read, which is about what a core can wait for at once.
const AHEAD_BYTES: usize = 12288;
const MIN_AHEAD: usize = 16;
const MAX_AHEAD: usize = 64;

#[derive(Clone, Copy)]
pub struct Table<'a> {
    values: &'a [f32],
    len: usize,
    pub width: usize,
    ahead: usize,
}

impl<'a> Table<'a> {
    pub fn new(values: &'a [f32], width: usize) -> Self {
        let ahead = (AHEAD_BYTES / (size_of::<f32>() * width)).clamp(MIN_AHEAD, MAX_AHEAD);
        Self { values, len: values.len() / width, width, ahead }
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
        let holds_all = Instructions::Wide.run(|| indices.iter().fold(true, |all, index| all & self.holds(*index)));
        if holds_all { Ok(()) } else { Err(self.index_error()) }
    }

    #[inline(always)]
    pub fn holds(&self, index: i64) -> bool {
        (index as u64) < self.len as u64
    }

    pub fn index_error(&self) -> String {
        format!("an index is outside a table of {}", self.len)
    }

    #[inline(always)]
    pub fn copy(&self, index: i64, output: &mut [f32]) {
        copy_embedding(&self.values[index as usize * self.width..][..self.width], output);
    }

    /// Puts a node's table, its first input, on huge pages if it is a stored one.
    pub fn put_on_huge_pages(attributes: &Attributes<'_>) {
        if let Some(Ok(table)) = attributes.constant_input(0).as_ref().map(Table::from_tensor) {
            use_huge_pages(table.values);
        }
    }

    /// Some `columns` of every embedding, from `start` on.
    #[inline(always)]
    pub fn column_slice(&self, start: usize, columns: usize) -> ColumnSlice<'a> {
        ColumnSlice::new(self.values, self.width, start, columns)
    }

    /// How many embeddings to prefetch ahead of the one that is read.
    #[inline(always)]
    pub fn ahead(&self) -> usize {
        self.ahead
    }
}

/// It is so short that a call of `memcpy` would cost more than the copy.
#[inline(always)]
pub fn copy_embedding<T: Copy>(embedding: &[T], output: &mut [T]) {
    const LANES: usize = 8;
    let Some(last) = embedding.len().checked_sub(LANES) else { return output.copy_from_slice(embedding) };
    for column in (0..embedding.len()).step_by(LANES).map(|column| column.min(last)) {
        output[column..column + LANES].copy_from_slice(&embedding[column..column + LANES]);
    }
}
