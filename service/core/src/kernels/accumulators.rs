//! A bag's running sums, in a shape that the compiler keeps in vector registers.

use std::mem::MaybeUninit;

use super::column_slice::ColumnSlice;
use super::stored::Stored;

pub const MAX_VECTORS: usize = 20;

/// A `for` loop of up to `MAX_VECTORS` steps, written out. In a long loop, the totals would stay in memory.
macro_rules! unrolled {
    ($at:ident in 0..$count:ident => $body:block) => {
        const { assert!($count <= MAX_VECTORS) };
        unrolled!($at, $count, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19)
    };
    ($at:ident, $count:ident, $body:block, $($step:literal)+) => {
        $(if const { $step < $count } {
            let $at = std::convert::identity::<usize>($step);
            $body
        })+
    };
}

/// One number for each column of a slice, in `VECTORS` of `LANES` each. The last ends where it does, so may overlap.
///
/// Every method is inlined, so that it gets its caller's instructions.
#[derive(Clone, Copy)]
pub struct Accumulators<const LANES: usize, const VECTORS: usize>([[f32; LANES]; VECTORS]);

impl<const LANES: usize, const VECTORS: usize> Accumulators<LANES, VECTORS> {
    #[inline(always)]
    pub fn new(initial: f32) -> Self {
        Self([[initial; LANES]; VECTORS])
    }

    /// Changes no count that fits, but tells the compiler enough to leave out the checks of each vector's bounds.
    #[inline(always)]
    pub fn bounded(columns: usize) -> usize {
        columns.max((VECTORS - 1).max(1) * LANES).min(VECTORS * LANES)
    }

    #[inline(always)]
    fn column_of(vector: usize, columns: usize) -> usize {
        if vector + 1 == VECTORS { columns - LANES } else { vector * LANES }
    }

    /// Prefetches what `accumulate` will read. One whole vector stays within a line, as tables start on one.
    #[inline(always)]
    pub fn prefetch<T: Stored>(slice: &ColumnSlice<'_, T>, index: i64) {
        let lines = (VECTORS * LANES).div_ceil(T::LINE_VALUES);
        slice.prefetch(index, lines, if lines == 1 { VECTORS > 1 } else { slice.crosses_lines() });
    }

    #[inline(always)]
    pub fn accumulate<T: Stored>(&mut self, values: &[T], weight: f32, combine: impl Fn(f32, f32) -> f32) {
        unrolled!(vector in 0..VECTORS => {
            let lanes = &values[Self::column_of(vector, values.len())..][..LANES];
            for (total, value) in self.0[vector].iter_mut().zip(lanes) {
                *total = combine(*total, value.widen() * weight);
            }
        });
    }

    #[inline(always)]
    pub fn merge(&mut self, other: &Self, combine: impl Fn(f32, f32) -> f32) {
        unrolled!(vector in 0..VECTORS => {
            for (total, other) in self.0[vector].iter_mut().zip(&other.0[vector]) {
                *total = combine(*total, *other);
            }
        });
    }

    #[inline(always)]
    pub fn divide(&mut self, divisor: f32) {
        unrolled!(vector in 0..VECTORS => {
            self.0[vector].iter_mut().for_each(|total| *total /= divisor);
        });
    }

    #[inline(always)]
    pub fn write(&self, output: &mut [MaybeUninit<f32>]) {
        unrolled!(vector in 0..VECTORS => {
            let column = Self::column_of(vector, output.len());
            output[column..][..LANES].copy_from_slice(&self.0[vector].map(MaybeUninit::new));
        });
    }
}
