//! Some columns of a table, for a hot loop.

use crate::processor::{CACHE_LINE_BYTES, prefetch};

pub const LINE_VALUES: usize = CACHE_LINE_BYTES / size_of::<f32>();

#[derive(Clone, Copy)]
pub struct ColumnSlice<'a> {
    /// From the slice's first column in the first embedding.
    values: &'a [f32],
    len: usize,
    width: usize,
    columns: usize,
    crosses_lines: bool,
}

impl<'a> ColumnSlice<'a> {
    #[inline(always)]
    pub fn new(table: &'a [f32], width: usize, start: usize, columns: usize) -> Self {
        assert!(start < width && columns <= width - start);
        let values = table.get(start..).unwrap_or_default();
        let fits_lines = width.is_multiple_of(LINE_VALUES) || LINE_VALUES.is_multiple_of(width);
        let crosses_lines = !(fits_lines && values.as_ptr().addr().is_multiple_of(CACHE_LINE_BYTES));
        Self { values, len: table.len() / width, width, columns, crosses_lines }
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

    /// None for an index outside the table.
    #[inline(always)]
    pub fn get(&self, index: i64) -> Option<&'a [f32]> {
        if index as u64 >= self.len as u64 {
            return None;
        }
        let start = index as usize * self.width;
        self.values.get(start..start + self.columns)
    }

    /// Prefetches an embedding's part, whose size fills so many cache `lines`. As constants, these save branches.
    #[inline(always)]
    pub fn prefetch(&self, index: i64, lines: usize, crosses_lines: bool) {
        let first = self.values.as_ptr().wrapping_add((index as usize).wrapping_mul(self.width));
        for line in 0..lines {
            prefetch(first.wrapping_add(line * LINE_VALUES));
        }
        if crosses_lines {
            prefetch(first.wrapping_add(self.columns - 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_embeddings_can_be_read() {
        let slice = ColumnSlice::new(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], 3, 1, 2);
        assert_eq!([0, 1].map(|index| slice.get(index).unwrap()), [[1.0, 2.0], [4.0, 5.0]]);
        assert_eq!([2, -1, i64::MAX, i64::MIN].map(|index| slice.get(index)), [None; 4]);
        assert_eq!(ColumnSlice::new(&[], 3, 1, 2).get(0), None);
    }

    #[test]
    #[should_panic(expected = "columns <= width - start")]
    fn a_slice_cannot_reach_past_the_last_column() {
        ColumnSlice::new(&[0.0; 6], 3, 1, 3);
    }
}
