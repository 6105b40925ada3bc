//! `Numbers`: for each number feature, its standardised value, a flag for a missing one, and its bin's embedding.

use super::runtime::{Attributes, Call};
use super::table::Table;
use super::{Kernel, Result, TASK_VALUES, ensure};

/// Standardised values are clipped to this many deviations.
const CLIP: f32 = 5.0;

pub struct Numbers {
    /// The edges of each feature. With none, there is no table.
    bins: usize,
}

impl Kernel for Numbers {
    type Element = f32;

    fn new(attributes: &Attributes<'_>) -> Result<Self> {
        let bins = attributes.integer("bins")?;
        Ok(Self { bins: u32::try_from(bins).map_err(|_| format!("it has {bins} bins"))? as usize })
    }

    fn run(&self, call: &Call<'_>) -> Result<()> {
        let (moments, edges, table, features) = match &call.inputs[..] {
            [moments, features @ ..] if self.bins == 0 => (moments, &[][..], None, features),
            [moments, edges, table, features @ ..] => {
                (moments, edges.numbers::<f32>("the edges")?, Some(Table::<f32>::from_tensor(table)?), features)
            }
            _ => return Err("it has too few inputs".into()),
        };
        let (moments, count) = (moments.numbers::<f32>("the moments")?, features.len());
        ensure!(count > 0 && moments.len() == 2 * count, "it needs a centre and a scale for each number");
        let has_every_bin = table.is_none_or(|table| table.len() == count * (self.bins + 1));
        ensure!(edges.len() == count * self.bins && has_every_bin, "its edges or its table do not fit its bins");
        let features = features.iter().map(|each| each.vector::<f32>("the numbers")).collect::<Result<Vec<_>>>()?;
        let (rows, width) = (features[0].len(), 2 + table.map_or(0, |table| table.width));
        ensure!(features.iter().all(|numbers| numbers.len() == rows), "its numbers have different numbers of rows");

        call.expect_outputs(1)?;
        let (output, task_rows) =
            (call.output::<f32>(&[rows as i64, (count * width) as i64])?, TASK_VALUES.div_ceil(count));
        call.run_tasks(rows * count, output.chunks_mut(task_rows * count * width).enumerate(), |(task, output)| {
            for (feature, numbers) in features.iter().enumerate() {
                let (centre, scale) = (moments[2 * feature], moments[2 * feature + 1]);
                let edges = &edges[feature * self.bins..][..self.bins];
                for (number, row) in numbers[task * task_rows..].iter().zip(output.chunks_exact_mut(count * width)) {
                    let output = &mut row[feature * width..][..width];
                    (output[0], output[1]) =
                        if number.is_nan() { (0.0, 1.0) } else { (standard(*number, centre, scale), 0.0) };
                    if let Some(table) = table {
                        let bin = edges.iter().filter(|edge| number > *edge).count();
                        table.copy((feature * (self.bins + 1) + bin) as i64, &mut output[2..]);
                    }
                }
            }
            Ok(())
        })
    }
}

/// In float32, the logarithms of a day's timestamps would differ only by their rounding.
#[inline]
fn standard(number: f32, centre: f32, scale: f32) -> f32 {
    let logarithm = (f64::from(number.abs()) + 1.0).ln().copysign(number.into());
    (((logarithm - f64::from(centre)) / f64::from(scale)) as f32).clamp(-CLIP, CLIP)
}
