//! `Embed`: each row's embeddings of several features, side by side.

use super::column_slice::ColumnSlice;
use super::runtime::{Attributes, Call};
use super::stored::Stored;
use super::table::{Table, put_on_huge_pages, with_table};
use super::{Kernel, Result, TASK_VALUES, ensure};

pub struct Embed {
    /// Where each feature's embeddings start in the table.
    firsts: Vec<i64>,
}

impl Kernel for Embed {
    type Element = f32;

    fn new(attributes: &Attributes<'_>) -> Result<Self> {
        put_on_huge_pages(attributes);
        Ok(Self { firsts: attributes.integers("firsts")? })
    }

    fn run(&self, call: &Call<'_>) -> Result<()> {
        let count = self.firsts.len();
        ensure!(count > 0 && call.inputs.len() == 1 + count, "it takes a table, and indices for each of its firsts");
        call.expect_outputs(1)?;
        with_table!(&call.inputs[0], |table| self.embed(call, table))
    }
}

impl Embed {
    fn embed<T: Stored>(&self, call: &Call<'_>, table: Table<'_, T>) -> Result<()> {
        let (count, rows) = (self.firsts.len(), call.inputs[1].len());
        let mut features = Vec::with_capacity(count);
        for (input, first) in call.inputs[1..].iter().zip(&self.firsts) {
            let (table, indices) = (table.starting_at(*first)?, input.vector("the indices")?);
            ensure!(indices.len() == rows, "one feature has {rows} rows, and another {}", indices.len());
            table.check(indices)?;
            features.push((table, table.column_slice(0, table.width), indices));
        }
        let (row_width, task_rows) = (count * table.width, TASK_VALUES.div_ceil(count));
        let output = call.output::<f32>(&[rows as i64, row_width as i64])?;
        let ahead = table.ahead().div_ceil(count);
        let lines = table.width.div_ceil(T::LINE_VALUES);
        let prefetch_embedding =
            |slice: &ColumnSlice<'_, T>, index| slice.prefetch(index, lines, slice.crosses_lines());
        call.run_tasks(rows * count, output.chunks_mut(task_rows * row_width).enumerate(), |(task, output)| {
            let first = task * task_rows;
            for (_, slice, indices) in &features {
                indices[first..].iter().take(ahead).for_each(|index| prefetch_embedding(slice, *index));
            }
            for (row, output) in (first..).zip(output.chunks_exact_mut(row_width)) {
                for ((table, slice, indices), output) in features.iter().zip(output.chunks_exact_mut(table.width)) {
                    indices.get(row + ahead).inspect(|index| prefetch_embedding(slice, **index));
                    table.copy(indices[row], output);
                }
            }
            Ok(())
        })
    }
}
