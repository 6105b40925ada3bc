//! The arithmetic of pooling one list. A bag's embeddings are combined in their order.

use std::borrow::Cow;
use std::mem::MaybeUninit;
use std::ops::{Add, Range};

use super::accumulators::{Accumulators, MAX_VECTORS};
use super::stored::Stored;
use super::table::Table;
use super::{Result, ensure};
use crate::processor::{CACHE_LINE_BYTES, Instructions, prefetch};

const LINE_VALUES: usize = f32::LINE_VALUES;
/// A long bag is summed in runs, since adding each value to one large total would round away its last digits.
const RUN_VALUES: usize = 128;
/// The sums of so many columns fill AVX2's registers. A wider table takes several passes.
const BLOCK_COLUMNS: usize = 128;
/// The same for AVX-512, with room left for what a weight or a maximum needs.
const WIDEST_BLOCK_COLUMNS: usize = MAX_VECTORS * LINE_VALUES;
/// Up to this width, AVX-512 is no quicker than AVX2. Smaller types stop here, since each form adds to the build's time.
const MAX_NARROW_COLUMNS: usize = 64;
/// The indices that a run prefetches, counted from its start: amid so many other reads, the processor is slow to notice
/// that they are in order. A fixed count saves a mispredicted branch, and long bags gain nothing from more.
const INDICES_AHEAD: Range<usize> = 256..288;
const LINE_INDICES: usize = CACHE_LINE_BYTES / size_of::<i64>();

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pooling {
    Sum,
    Mean,
    SqrtN,
    Max,
}

impl Pooling {
    pub fn named(name: &str) -> Result<Self> {
        match name {
            "sum" => Ok(Self::Sum),
            "mean" => Ok(Self::Mean),
            "sqrtn" => Ok(Self::SqrtN),
            "max" => Ok(Self::Max),
            _ => Err(format!("unknown pooling {name:?}")),
        }
    }

    fn divides(self) -> bool {
        matches!(self, Self::Mean | Self::SqrtN)
    }
}

/// One list of one batch. Bag `i` holds the embeddings at `indices[offsets[i]..offsets[i + 1]]`.
pub struct Bags<'a, T> {
    table: Table<'a, T>,
    pooling: Pooling,
    offsets: &'a [i64],
    indices: Cow<'a, [i64]>,
    weights: Option<&'a [f32]>,
}

/// Some `columns` of the results of the bags from `first` on. `output` has those bags' whole results.
struct Block<'a> {
    instructions: Instructions,
    first: usize,
    columns: Range<usize>,
    output: &'a mut [MaybeUninit<f32>],
}

/// The form of `pool_block` with a vector for each cache line of so many columns.
macro_rules! by_lines {
    ($columns:expr, $($lines:literal)+) => {
        match $columns.div_ceil(LINE_VALUES) {
            $($lines => Self::pool_block::<LINE_VALUES, $lines>,)+
            _ => unreachable!("no block is so wide"),
        }
    };
}

impl<'a, T: Stored> Bags<'a, T> {
    const IS_SMALL: bool = size_of::<T>() < size_of::<f32>();

    pub fn new(
        table: Table<'a, T>,
        pooling: Pooling,
        offsets: &'a [i64],
        indices: Cow<'a, [i64]>,
        weights: Option<&'a [f32]>,
    ) -> Result<Self> {
        let values = indices.len();
        let rise = offsets.first() == Some(&0) && offsets.is_sorted() && offsets.last() == Some(&(values as i64));
        ensure!(rise, "a list's offsets must rise from 0 to its number of values, {values}");
        ensure!(weights.is_none_or(|weights| weights.len() == values), "it needs a weight for each of {values} values");
        Ok(Self { table, pooling, offsets, indices, weights })
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn values(&self) -> usize {
        self.indices.len()
    }

    /// Writes a vector for each bag from `first` on, as far as `output` goes. That of an empty bag is zeros.
    pub fn pool(&self, first: usize, output: &mut [MaybeUninit<f32>]) -> Result<()> {
        self.pool_with(Instructions::best(), first, output).ok_or_else(|| self.table.index_error())
    }

    /// None if an index is outside the table. Looking for one beforehand would add a tenth to a narrow table's time.
    fn pool_with(&self, instructions: Instructions, first: usize, output: &mut [MaybeUninit<f32>]) -> Option<()> {
        let width = self.table.width;
        let limit = match instructions {
            _ if Self::IS_SMALL => MAX_NARROW_COLUMNS,
            Instructions::Widest => WIDEST_BLOCK_COLUMNS,
            _ => BLOCK_COLUMNS,
        };
        let step = width.div_ceil(width.div_ceil(limit)).next_multiple_of(LINE_VALUES);
        for start in (0..width).step_by(step) {
            let columns = start..width.min(start + step);
            let pool_block = match columns.len() {
                1 => Self::pool_block::<1, 1>,
                2 => Self::pool_block::<2, 1>,
                3 => Self::pool_block::<2, 2>,
                4 => Self::pool_block::<4, 1>,
                5..=7 => Self::pool_block::<4, 2>,
                8 => Self::pool_block::<8, 1>,
                9..=15 => Self::pool_block::<8, 2>,
                16 => Self::pool_block::<16, 1>,
                17..=24 => Self::pool_block::<8, 3>,
                25..=32 => Self::pool_block::<8, 4>,
                more if const { Self::IS_SMALL } => by_lines!(more, 3 4),
                more => by_lines!(more, 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20),
            };
            pool_block(self, Block { instructions, first, columns, output })?;
        }
        Some(())
    }

    fn pool_block<const LANES: usize, const VECTORS: usize>(&self, block: Block<'_>) -> Option<()> {
        let (columns, least) = (block.columns.len(), f32::NEG_INFINITY);
        assert_eq!(Accumulators::<LANES, VECTORS>::bounded(columns), columns, "or some would stay unwritten");
        match (self.pooling, self.weights) {
            (Pooling::Max, None) => self.fold::<LANES, VECTORS>(block, least, |_| 1.0, larger),
            (Pooling::Max, Some(weights)) => self.fold::<LANES, VECTORS>(block, least, |at| weights[at], larger),
            (_, None) => self.fold::<LANES, VECTORS>(block, 0.0, |_| 1.0, Add::add),
            (_, Some(weights)) => self.fold::<LANES, VECTORS>(block, 0.0, |at| weights[at], Add::add),
        }
    }

    /// Each form of this loop is a function of its own. In one large function, it would not keep to the registers.
    #[inline(never)]
    fn fold<const LANES: usize, const VECTORS: usize>(
        &self,
        block: Block<'_>,
        initial: f32,
        weight: impl Fn(usize) -> f32,
        combine: impl Fn(f32, f32) -> f32 + Copy,
    ) -> Option<()> {
        let Block { instructions, first, columns, output } = block;
        let useful = if VECTORS * LANES > MAX_NARROW_COLUMNS { Instructions::Widest } else { Instructions::Wide };
        instructions.min(useful).run(
            #[inline(always)]
            move || {
                let (indices, offsets, ahead) = (&*self.indices, &self.offsets[first..], self.table.ahead());
                let slice =
                    self.table.column_slice(columns.start, Accumulators::<LANES, VECTORS>::bounded(columns.len()));
                let (empty, divides) = (Accumulators::<LANES, VECTORS>::new(initial), self.pooling.divides());
                let prefetch_embedding = |index: &i64| Accumulators::<LANES, VECTORS>::prefetch(&slice, *index);
                indices[offsets[0] as usize..].iter().take(ahead).for_each(prefetch_embedding);
                for (bounds, output) in offsets.windows(2).zip(output.chunks_exact_mut(self.table.width)) {
                    let (mut start, end) = (bounds[0] as usize, bounds[1] as usize);
                    let output = &mut output[columns.start..][..slice.columns()];
                    let divisor = if divides { self.divisor(start..end) } else { 1.0 };
                    if start == end || divisor == 0.0 {
                        indices[start..end].iter().all(|index| self.table.holds(*index)).then_some(())?;
                        Accumulators::<LANES, VECTORS>::new(0.0).write(output);
                        continue;
                    }
                    // A wide result has left the cache by now, so it is prefetched while the bag is read.
                    if LANES == LINE_VALUES {
                        (0..VECTORS).for_each(|line| prefetch(output.as_ptr().wrapping_add(line * LANES)));
                    }
                    let mut pooled = empty;
                    while start < end {
                        let run = &indices[start..end.min(start + RUN_VALUES)];
                        INDICES_AHEAD.step_by(LINE_INDICES).for_each(|at| prefetch(run.as_ptr().wrapping_add(at)));
                        // The values that far ahead are usually in a later bag. Near the end, they are the last ones.
                        let later = &indices[(start + ahead).min(indices.len() - run.len())..][..run.len()];
                        let mut part = empty;
                        for (at, (index, later)) in (start..).zip(run.iter().zip(later)) {
                            prefetch_embedding(later);
                            let (values, scale) = slice.get(*index)?;
                            part.accumulate(values, scale * weight(at), combine);
                        }
                        pooled.merge(&part, combine);
                        start += run.len();
                    }
                    if divides {
                        pooled.divide(divisor);
                    }
                    pooled.write(output);
                }
                Some(())
            },
        )
    }

    /// For a pooling that `divides`. A bag whose divisor is 0 gives zeros.
    #[inline(always)]
    fn divisor(&self, bag: Range<usize>) -> f32 {
        match (self.pooling == Pooling::SqrtN, self.weights) {
            (false, None) => bag.len() as f32,
            (true, None) => (bag.len() as f32).sqrt(),
            (false, Some(weights)) => total(&weights[bag], |weight| weight),
            (true, Some(weights)) => total(&weights[bag], |weight| weight * weight).sqrt(),
        }
    }
}

#[inline(always)]
fn total(weights: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    weights.chunks(RUN_VALUES).map(|run| run.iter().map(|weight| term(*weight)).sum::<f32>()).sum()
}

/// Unlike `f32::max`, it keeps a NaN, so that a broken table shows in the answer.
#[inline(always)]
fn larger(one: f32, other: f32) -> f32 {
    if (other > one) | other.is_nan() { other } else { one }
}

#[cfg(test)]
mod tests {
    use super::Instructions::{Portable, Wide, Widest};
    use super::*;

    /// The results of so many bags from `first` on, with NaN wherever nothing was written.
    #[expect(unsafe_code)]
    fn pooled<T: Stored>(bags: &Bags<'_, T>, instructions: Instructions, first: usize, count: usize) -> Vec<f32> {
        let mut output = vec![MaybeUninit::new(f32::NAN); count * bags.table.width];
        bags.pool_with(instructions, first, &mut output).unwrap();
        // SAFETY: every place began with a number, and the kernel writes only numbers.
        output.iter().map(|value| unsafe { value.assume_init() }).collect()
    }

    #[test]
    fn all_instructions_give_the_same_bits() {
        let (offsets, indices) = ([0, 0, 3, 4, 9], [4, 0, 4, 1, 2, 3, 2, 0, 1]);
        let weights = [0.5, -1.25, 3.0, 0.0, 0.1, 0.2, 0.3, 0.4, 7.0];
        for width in (1..=400).chain(897..=929) {
            let values: Vec<_> = (0..5 * width).map(|at| (at as f32).sin()).collect();
            for pooling in [Pooling::Sum, Pooling::Mean, Pooling::SqrtN, Pooling::Max] {
                for weights in [None, Some(&weights[..])] {
                    let table = Table::new(&values, width);
                    let bags = Bags::new(table, pooling, &offsets, (&indices).into(), weights).unwrap();
                    let [portable, wide, widest] = [Portable, Wide, Widest].map(|each| pooled(&bags, each, 0, 4));
                    let bits = |output: &[f32]| output.iter().map(|value| value.to_bits()).collect::<Vec<_>>();
                    assert!(bits(&portable) == bits(&wide) && bits(&wide) == bits(&widest), "{width} {pooling:?}");
                    assert!(!portable.iter().any(|value| value.is_nan()));
                    assert!(weights.is_none() || portable[2 * width..3 * width].iter().all(|value| *value == 0.0));
                    assert!(portable[..width].iter().all(|value| *value == 0.0));
                    assert!(portable[3 * width..].iter().any(|value| *value != 0.0));
                }
            }
        }
    }

    #[test]
    fn every_column_of_every_width_gets_its_own_sum() {
        for width in (1..=400).chain(897..=929) {
            let values: Vec<_> = (0..3 * width).map(|at| at as f32).collect();
            let bags = Bags::new(Table::new(&values, width), Pooling::Sum, &[0, 1, 3], (&[1, 2, 0]).into(), None);
            let second = pooled(&bags.unwrap(), Widest, 1, 1);
            assert_eq!(second, (0..width).map(|column| (2 * width + 2 * column) as f32).collect::<Vec<_>>());
        }
    }

    #[test]
    fn smaller_types_give_the_sums_of_their_values_at_every_width() {
        fn second_bag<T: Stored>(values: &[T]) -> Vec<f32> {
            let bags =
                Bags::new(Table::new(values, values.len() / 3), Pooling::Sum, &[0, 1, 3], (&[1, 2, 0]).into(), None);
            pooled(&bags.unwrap(), Widest, 1, 1)
        }
        for width in 1..=200 {
            let number = |index: usize, column: usize| ((index * 31 + column * 7) % 255) as u8 as i8;
            let embedding = |index| (0..width).map(move |column| number(index, column));
            let sums = |scale: f32| embedding(0).zip(embedding(2)).map(move |(a, b)| a.widen() + b.widen() * scale);
            let halves: Vec<_> = (0..3).flat_map(embedding).map(half::f16::from).collect();
            let bytes: Vec<_> = (0..3).flat_map(|index| embedding(index).chain([index as i8])).collect();
            assert_eq!(second_bag(&halves), sums(1.0).collect::<Vec<_>>());
            assert_eq!(second_bag(&bytes), sums(1.125 * 1.125).collect::<Vec<_>>());
        }
    }

    #[test]
    fn an_index_outside_the_table_is_an_error_even_if_its_address_wraps_round_or_its_weights_cancel() {
        let table = Table::new(&[1.0_f32; 16], 4).starting_at(1).unwrap();
        for index in [3, -1, 1 << 62, i64::MIN] {
            for weights in [None, Some(&[1.0, -1.0][..])] {
                let bags = Bags::new(table, Pooling::Mean, &[0, 2], vec![2, index].into(), weights).unwrap();
                assert_eq!(
                    bags.pool(0, &mut [MaybeUninit::uninit(); 4]),
                    Err("an index is outside a table of 3".into())
                );
            }
        }
    }
}
