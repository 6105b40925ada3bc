//! `Pool`: the embeddings of each bag of several lists, reduced to one vector, and spread over the rows that share it.

use std::borrow::Cow;
use std::convert::identity;
use std::mem::MaybeUninit;

use super::bags::{Bags, Pooling};
use super::runtime::{Attributes, Call, Tensor};
use super::stored::Stored;
use super::table::{Table, copy_embedding, put_on_huge_pages, with_table};
use super::{Kernel, Result, TASK_VALUES, ensure};

pub struct Pool {
    /// For each list: its pooling, and where its embeddings start in the table.
    lists: Vec<(Pooling, i64)>,
}

impl Kernel for Pool {
    type Element = f32;

    fn new(attributes: &Attributes<'_>) -> Result<Self> {
        let poolings = attributes.text("poolings")?.split(',').map(Pooling::named).collect::<Result<Vec<_>>>()?;
        let firsts = attributes.integers("firsts")?;
        ensure!(poolings.len() == firsts.len(), "it has {} poolings but {} firsts", poolings.len(), firsts.len());
        put_on_huge_pages(attributes);
        Ok(Self { lists: poolings.into_iter().zip(firsts).collect() })
    }

    fn run(&self, call: &Call<'_>) -> Result<()> {
        let [table, spread, inputs @ ..] = &call.inputs[..] else { return Err("it has too few inputs".into()) };
        let spread = spread.vector("the spread")?;
        with_table!(table, |table| self.pool(call, table, spread, inputs))
    }
}

impl Pool {
    fn pool<T: Stored>(
        &self,
        call: &Call<'_>,
        table: Table<'_, T>,
        spread: &[i64],
        inputs: &[Tensor<'_>],
    ) -> Result<()> {
        let count = self.lists.len();
        ensure!([count, 2 * count, 3 * count].contains(&inputs.len()), "it takes one to three inputs for each list");
        call.expect_outputs(count)?;
        let mut lists = Vec::with_capacity(count);
        for (inputs, (pooling, first)) in inputs.chunks(inputs.len() / count).zip(&self.lists) {
            lists.push(read_bags(table.starting_at(*first)?, *pooling, inputs)?);
        }
        let bags = lists[0].len();
        ensure!(lists.iter().all(|list| list.len() == bags), "its lists have different numbers of bags");
        let rows = if spread.is_empty() { bags } else { spread.len() / count };
        ensure!(
            rows >= bags && spread.len().is_multiple_of(count),
            "the spread has {} entries for {bags} bags",
            spread.len()
        );

        let outputs = (0..count).map(|_| call.unwritten_output::<f32>(&[rows as i64, table.width as i64]));
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        if spread.is_empty() {
            return pool_all(call, &lists, outputs.into_iter(), table.width);
        }
        let mut pooled = vec![MaybeUninit::uninit(); count * bags * table.width];
        pool_all(call, &lists, pooled.chunks_mut((bags * table.width).max(1)), table.width)?;
        let places = outputs.iter_mut().flat_map(|output| output.chunks_exact_mut(table.width));
        for (place, &bag) in places.zip(spread) {
            ensure!((bag as usize) < count * bags, "the spread names bag {bag} of {}", count * bags);
            copy_embedding(&pooled[bag as usize * table.width..][..table.width], place, identity);
        }
        Ok(())
    }
}

/// A list's inputs are its offsets, its indices and its weights. With no indices, the table holds its own values.
fn read_bags<'a, T: Stored>(table: Table<'a, T>, pooling: Pooling, inputs: &[Tensor<'a>]) -> Result<Bags<'a, T>> {
    let indices = match inputs.get(1) {
        Some(indices) => Cow::Borrowed(indices.vector("the indices")?),
        None => (0..table.len() as i64).collect(),
    };
    let weights = inputs.get(2).map(|weights| weights.vector("the weights")).transpose()?;
    Bags::new(table, pooling, inputs[0].vector("the offsets")?, indices, weights)
}

/// A task is a run of whole bags, so the number of threads changes no bit of the result.
fn pool_all<'a, T: Stored>(
    call: &Call<'_>,
    lists: &[Bags<'_, T>],
    outputs: impl Iterator<Item = &'a mut [MaybeUninit<f32>]>,
    width: usize,
) -> Result<()> {
    let tasks = lists.iter().zip(outputs).flat_map(|(list, output)| {
        let bags = (list.len() / list.values().div_ceil(TASK_VALUES).max(1)).max(1);
        output.chunks_mut(bags * width).enumerate().map(move |(task, output)| (list, task * bags, output))
    });
    call.run_tasks(lists.iter().map(Bags::values).sum(), tasks, |(list, first, output)| list.pool(first, output))
}
