//! A table of embeddings, read where ONNX Runtime keeps it: in its own memory, or mapped from a data file.

use std::array;

use super::column_slice::ColumnSlice;
use super::runtime::{Attributes, Tensor};
use super::stored::Stored;
use super::{Result, ensure};
use crate::huge_pages::use_huge_pages;
use crate::processor::Instructions;

/// How much of a table is prefetched ahead of what is being read, which is about what a core can wait for at once.
const AHEAD_BYTES: usize = 12288;
const MIN_AHEAD: usize = 16;
const MAX_AHEAD: usize = 64;

/// `with_table!(tensor, |table| work)` does the work on a `Table` of whichever type the tensor holds.
macro_rules! with_table {
    ($tensor:expr, |$table:ident| $work:expr) => {
        match $tensor {
            tensor if tensor.holds::<i8>() => Table::<i8>::from_tensor(tensor).and_then(|$table| $work),
            tensor if tensor.holds::<half::f16>() => Table::<half::f16>::from_tensor(tensor).and_then(|$table| $work),
            tensor => Table::<f32>::from_tensor(tensor).and_then(|$table| $work),
        }
    };
}

pub(super) use with_table;

#[derive(Clone, Copy)]
pub struct Table<'a, T> {
    values: &'a [T],
    len: usize,
    /// The numbers that an embedding takes, which are those of its `width` and perhaps its scale.
    stride: usize,
    pub width: usize,
    ahead: usize,
}

impl<'a, T: Stored> Table<'a, T> {
    pub fn new(values: &'a [T], stride: usize) -> Self {
        let ahead = (AHEAD_BYTES / (size_of::<T>() * stride)).clamp(MIN_AHEAD, MAX_AHEAD);
        Self { values, len: values.len() / stride, stride, width: stride - usize::from(T::HAS_SCALE), ahead }
    }

    pub fn from_tensor(tensor: &Tensor<'a>) -> Result<Self> {
        match *tensor.shape {
            [_, stride] if stride > i64::from(T::HAS_SCALE) => {
                Ok(Self::new(tensor.numbers("the table's values")?, stride as usize))
            }
            _ => Err(format!("the table has shape {:?}", tensor.shape)),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The part from index `first` on, which is one feature's table in a fused one.
    pub fn starting_at(self, first: i64) -> Result<Self> {
        ensure!(first as usize <= self.len(), "index {first} is outside a table of {}", self.len());
        Ok(Self { values: &self.values[first as usize * self.stride..], len: self.len - first as usize, ..self })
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
        let stored = &self.values[index as usize * self.stride..][..self.stride];
        let scale = stored[self.stride - 1].scale();
        copy_embedding(&stored[..self.width], output, |value| value.widen() * scale);
    }

    /// Some `columns` of every embedding, from `start` on.
    #[inline(always)]
    pub fn column_slice(&self, start: usize, columns: usize) -> ColumnSlice<'a, T> {
        ColumnSlice::new(self.values, self.stride, start, columns)
    }

    /// How many embeddings to prefetch ahead of the one that is read.
    #[inline(always)]
    pub fn ahead(&self) -> usize {
        self.ahead
    }
}

/// Puts a node's table, its first input, on huge pages if it is a stored one. A run reports a bad one.
pub fn put_on_huge_pages(attributes: &Attributes<'_>) {
    if let Some(tensor) = &attributes.constant_input(0) {
        let _ = with_table!(tensor, |table| {
            use_huge_pages(table.values);
            Ok(())
        });
    }
}

/// It is so short that a call of `memcpy` would cost more than the copy.
#[inline(always)]
pub fn copy_embedding<T: Copy, U: Copy>(embedding: &[T], output: &mut [U], convert: impl Fn(T) -> U) {
    const LANES: usize = 8;
    let Some(last) = embedding.len().checked_sub(LANES) else {
        return output.iter_mut().zip(embedding).for_each(|(place, value)| *place = convert(*value));
    };
    for column in (0..embedding.len()).step_by(LANES).map(|column| column.min(last)) {
        let values = &embedding[column..column + LANES];
        output[column..column + LANES].copy_from_slice(&array::from_fn::<_, LANES, _>(|at| convert(values[at])));
    }
}
