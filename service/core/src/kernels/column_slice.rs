//! Some columns of a table, for a hot loop.

use super::stored::Stored;
use crate::processor::{CACHE_LINE_BYTES, prefetch};

#[derive(Clone, Copy)]
pub struct ColumnSlice<'a, T> {
    /// From the slice's first column in the first embedding.
    values: &'a [T],
    len: usize,
    stride: usize,
    /// How far an embedding's last number is from the slice's first column.
    to_last: usize,
    columns: usize,
    crosses_lines: bool,
}

impl<'a, T: Stored> ColumnSlice<'a, T> {
    /// An embedding takes `stride` numbers.
    #[inline(always)]
    pub fn new(table: &'a [T], stride: usize, start: usize, columns: usize) -> Self {
        assert!(start < stride && columns <= stride - start);
        let values = table.get(start..).unwrap_or_default();
        let fits_lines = stride.is_multiple_of(T::LINE_VALUES) || T::LINE_VALUES.is_multiple_of(stride);
        let crosses_lines = !(fits_lines && values.as_ptr().addr().is_multiple_of(CACHE_LINE_BYTES));
        Self { values, len: table.len() / stride, stride, to_last: stride - 1 - start, columns, crosses_lines }
    }

    #[inline(always)]
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Whether an embedding's part may reach into one more cache line than its size needs.
    #[inline(always)]
    pub fn crosses_lines(&self) -> bool {
        self.crosses_lines
    }

    /// An embedding's part, and its scale. None for an index outside the table.
    #[inline(always)]
    pub fn get(&self, index: i64) -> Option<(&'a [T], f32)> {
        if index as u64 >= self.len as u64 {
            return None;
        }
        let start = index as usize * self.stride;
        let scale = if T::HAS_SCALE { self.values.get(start + self.to_last)?.scale() } else { 1.0 };
        Some((self.values.get(start..start + self.columns)?, scale))
    }

    /// Prefetches an embedding's part, whose size fills so many cache `lines`. As constants, these save branches.
    #[inline(always)]
    pub fn prefetch(&self, index: i64, lines: usize, crosses_lines: bool) {
        let first = self.values.as_ptr().wrapping_add((index as usize).wrapping_mul(self.stride));
        for line in 0..lines {
            prefetch(first.wrapping_add(line * T::LINE_VALUES));
        }
        if crosses_lines {
            prefetch(first.wrapping_add(self.columns - 1));
        }
        if T::HAS_SCALE {
            prefetch(first.wrapping_add(self.to_last));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_embeddings_can_be_read() {
        let slice = ColumnSlice::new(&[0.0_f32, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], 3, 1, 2);
        assert_eq!([0, 1].map(|index| slice.get(index).unwrap().0), [[1.0, 2.0], [4.0, 5.0]]);
        assert_eq!([2, -1, i64::MAX, i64::MIN].map(|index| slice.get(index)), [None; 4]);
        assert_eq!(ColumnSlice::<f32>::new(&[], 3, 1, 2).get(0), None);
    }

    #[test]
    #[should_panic(expected = "columns <= stride - start")]
    fn a_slice_cannot_reach_past_the_last_column() {
        ColumnSlice::new(&[0.0_f32; 6], 3, 1, 3);
    }
}
