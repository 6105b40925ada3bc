//! The arithmetic of pooling one list. A bag's embeddings are combined in their order, in the processor's registers.

use std::borrow::Cow;
use std::ops::{Add, Range};

use super::table::Table;
use super::{Result, ensure};
use crate::processor::{CACHE_LINE_BYTES, prefetch, vectorised, widely_vectorised};

/// A long bag is summed in runs, since adding each value to one large total would round away its last digits.
const RUN_VALUES: usize = 128;
/// The sums of so many columns fill AVX2's registers.
const BLOCK_COLUMNS: usize = 128;
/// Up to this width, AVX-512 is no quicker than AVX2.
const MOST_NARROW_COLUMNS: usize = 64;
/// The indices that a run asks for, counted from its start: amid so many other reads, the processor is slow to notice
/// that they are in order. A fixed count spares a mispredicted branch, and long bags gain nothing from more.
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
}

/// One list of one batch. Bag `i` holds the embeddings at `indices[offsets[i]..offsets[i + 1]]`.
pub struct Bags<'a> {
    table: Table<'a>,
    pooling: Pooling,
    offsets: &'a [i64],
    indices: Cow<'a, [i64]>,
    weights: Option<&'a [f32]>,
}

/// Some `columns` of the results of the bags from `first` on. `output` has those bags' whole results.
struct Block<'a> {
    first: usize,
    columns: Range<usize>,
    output: &'a mut [f32],
}

impl<'a> Bags<'a> {
    pub fn new(
        table: Table<'a>,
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

    /// Writes a vector for each bag from `first` on, as far as `output` goes. It must hold zeros, as empty bags do.
    pub fn pool(&self, first: usize, output: &mut [f32]) -> Result<()> {
        let pooled = if self.table.width > MOST_NARROW_COLUMNS {
            widely_vectorised(
                #[inline(always)]
                || self.pool_portably(first, output),
            )
        } else {
            vectorised(
                #[inline(always)]
                || self.pool_portably(first, output),
            )
        };
        pooled.ok_or_else(|| self.table.index_error())
    }

    /// None if an index is outside the table. Looking for one beforehand would add a tenth to a narrow table's time.
    #[inline(always)]
    fn pool_portably(&self, first: usize, output: &mut [f32]) -> Option<()> {
        let width = self.table.width;
        for start in (0..width).step_by(BLOCK_COLUMNS) {
            // A last block of under one vector overlaps the one before.
            let end = width.min(start + BLOCK_COLUMNS);
            let block = Block { first, columns: start.min(end.saturating_sub(8))..end, output };
            match block.columns.len() {
                1 => self.pool_block::<1, 1>(block),
                2..=3 => self.pool_block::<2, 2>(block),
                4..=7 => self.pool_block::<4, 2>(block),
                8 => self.pool_block::<8, 1>(block),
                9..=16 => self.pool_block::<8, 2>(block),
                17..=24 => self.pool_block::<8, 3>(block),
                25..=32 => self.pool_block::<8, 4>(block),
                33..=40 => self.pool_block::<8, 5>(block),
                41..=48 => self.pool_block::<8, 6>(block),
                49..=56 => self.pool_block::<8, 7>(block),
                57..=64 => self.pool_block::<8, 8>(block),
                65..=80 => self.pool_block::<16, 5>(block),
                81..=96 => self.pool_block::<16, 6>(block),
                97..=112 => self.pool_block::<16, 7>(block),
                _ => self.pool_block::<16, 8>(block),
            }?;
        }
        Some(())
    }

    #[inline(always)]
    fn pool_block<const LANES: usize, const VECTORS: usize>(&self, block: Block<'_>) -> Option<()> {
        let least = f32::NEG_INFINITY;
        match (self.pooling, self.weights) {
            (Pooling::Max, None) => self.fold::<LANES, VECTORS>(block, least, |_| 1.0, larger),
            (Pooling::Max, Some(weights)) => self.fold::<LANES, VECTORS>(block, least, |at| weights[at], larger),
            (_, None) => self.fold::<LANES, VECTORS>(block, 0.0, |_| 1.0, Add::add),
            (_, Some(weights)) => self.fold::<LANES, VECTORS>(block, 0.0, |at| weights[at], Add::add),
        }
    }

    /// Covers the block with `VECTORS` of `LANES` numbers each. The last ends with the block, so it may overlap.
    #[inline(always)]
    fn fold<const LANES: usize, const VECTORS: usize>(
        &self,
        block: Block<'_>,
        initial: f32,
        weight: impl Fn(usize) -> f32,
        combine: impl Fn(f32, f32) -> f32,
    ) -> Option<()> {
        let (table, indices, ahead) = (self.table, &*self.indices, self.table.ahead());
        let (offsets, start, columns) = (&self.offsets[block.first..], block.columns.start, block.columns.len());
        assert!(columns >= LANES && columns >= (VECTORS - 1) * LANES, "so that the loop need not check it");
        let column_of = |vector: usize| if vector + 1 == VECTORS { columns - LANES } else { vector * LANES };
        let part_of = table.part_reader(start, columns);
        let ask_for = |index: &i64| table.prefetch_part(*index, start, (VECTORS - 1) * LANES, columns);
        indices[offsets[0] as usize..].iter().take(ahead).for_each(ask_for);
        for (bounds, output) in offsets.windows(2).zip(block.output.chunks_exact_mut(table.width)) {
            let bag = bounds[0] as usize..bounds[1] as usize;
            let Some(divisor) = self.divisor(bag.clone()) else {
                indices[bag].iter().all(|index| table.holds(*index)).then_some(())?;
                continue;
            };
            let mut pooled = [[initial; LANES]; VECTORS];
            for (first, run) in bag.clone().step_by(RUN_VALUES).zip(indices[bag].chunks(RUN_VALUES)) {
                let mut part = [[initial; LANES]; VECTORS];
                INDICES_AHEAD.step_by(LINE_INDICES).for_each(|at| prefetch(indices.as_ptr().wrapping_add(first + at)));
                // The values that far ahead are usually in a later bag. Near the end, they are the last ones.
                let later = &indices[(first + ahead).min(indices.len() - run.len())..][..run.len()];
                for (at, (index, later)) in (first..).zip(run.iter().zip(later)) {
                    ask_for(later);
                    let values = part_of(*index)?;
                    let weight = weight(at);
                    for (vector, part) in part.iter_mut().enumerate() {
                        let lanes = &values[column_of(vector)..][..LANES];
                        for lane in 0..LANES {
                            part[lane] = combine(part[lane], lanes[lane] * weight);
                        }
                    }
                }
                for (total, part) in pooled.as_flattened_mut().iter_mut().zip(part.as_flattened()) {
                    *total = combine(*total, *part);
                }
            }
            let output = &mut output[start..][..columns];
            for (vector, lanes) in pooled.iter().enumerate() {
                output[column_of(vector)..][..LANES].copy_from_slice(&lanes.map(|value| value / divisor));
            }
        }
        Some(())
    }

    /// None where the result is zeros: for an empty bag, and for weights whose total is 0.
    #[inline(always)]
    fn divisor(&self, bag: Range<usize>) -> Option<f32> {
        let divisor = match (self.pooling, self.weights) {
            _ if bag.is_empty() => 0.0,
            (Pooling::Sum | Pooling::Max, _) => 1.0,
            (Pooling::Mean, None) => bag.len() as f32,
            (Pooling::SqrtN, None) => (bag.len() as f32).sqrt(),
            (Pooling::Mean, Some(weights)) => total(&weights[bag], |weight| weight),
            (Pooling::SqrtN, Some(weights)) => total(&weights[bag], |weight| weight * weight).sqrt(),
        };
        (divisor != 0.0).then_some(divisor)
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
    use super::*;

    #[test]
    fn the_portable_code_gives_the_same_bits_as_the_widest_instructions() {
        let (offsets, indices) = ([0, 0, 3, 4, 9], [4, 0, 4, 1, 2, 3, 2, 0, 1]);
        let weights = [0.5, -1.25, 3.0, 0.0, 0.1, 0.2, 0.3, 0.4, 7.0];
        for width in 1..=260 {
            let values: Vec<_> = (0..5 * width).map(|at| (at as f32).sin()).collect();
            for pooling in [Pooling::Sum, Pooling::Mean, Pooling::SqrtN, Pooling::Max] {
                for weights in [None, Some(&weights[..])] {
                    let table = Table::new(&values, width);
                    let bags = Bags::new(table, pooling, &offsets, (&indices).into(), weights).unwrap();
                    let (mut widest, mut portable) = (vec![0.0; 4 * width], vec![0.0; 4 * width]);
                    bags.pool(0, &mut widest).unwrap();
                    bags.pool_portably(0, &mut portable).unwrap();
                    assert_eq!(widest, portable, "{width} {pooling:?}");
                    assert!(portable[3 * width..].iter().any(|value| *value != 0.0));
                }
            }
        }
    }

    #[test]
    fn every_column_of_every_width_gets_its_own_sum() {
        for width in 1..=260 {
            let values: Vec<_> = (0..3 * width).map(|at| at as f32).collect();
            let bags = Bags::new(Table::new(&values, width), Pooling::Sum, &[0, 1, 3], (&[1, 2, 0]).into(), None);
            let mut second = vec![0.0; width];
            bags.unwrap().pool(1, &mut second).unwrap();
            assert_eq!(second, (0..width).map(|column| (2 * width + 2 * column) as f32).collect::<Vec<_>>());
        }
    }

    #[test]
    fn an_index_outside_the_table_is_an_error_even_if_its_address_wraps_round_or_its_weights_cancel() {
        let table = Table::new(&[1.0; 16], 4).starting_at(1).unwrap();
        for index in [3, -1, 1 << 62, i64::MIN] {
            for weights in [None, Some(&[1.0, -1.0][..])] {
                let bags = Bags::new(table, Pooling::Mean, &[0, 2], vec![2, index].into(), weights).unwrap();
                assert_eq!(bags.pool(0, &mut [0.0; 4]), Err("an index is outside a table of 3".into()));
            }
        }
    }
}
