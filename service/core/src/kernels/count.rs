//! `Count`: how many of each feature's values the vocabulary lacked, which are those with index 0.

use super::runtime::{Attributes, Call};
use super::{Kernel, Result, ensure};

pub struct Count {
    /// How many of the inputs are scalars' indices. Those of lists follow, and then the repeats.
    scalars: usize,
}

impl Kernel for Count {
    type Element = i64;

    fn new(attributes: &Attributes<'_>) -> Result<Self> {
        Ok(Self { scalars: attributes.integer("scalars")? as usize })
    }

    fn run(&self, call: &Call<'_>) -> Result<()> {
        let (repeats, features) = call.inputs.split_last().ok_or("it has no inputs")?;
        let lists = features.get(self.scalars..).ok_or("it has fewer inputs than scalars")?;
        let repeats = repeats.vector::<i64>("the repeats")?;
        let values = lists.iter().map(|list| list.len()).sum::<usize>();
        ensure!([1, values + 1].contains(&repeats.len()), "it has {} repeats for {values} values", repeats.len());
        call.expect_outputs(1)?;
        let (counts, mut rest) = (call.output::<i64>(&[features.len() as i64])?, repeats);
        for (position, (feature, count)) in features.iter().zip(counts).enumerate() {
            let indices = feature.numbers::<i64>("the indices")?;
            let unknown = || indices.iter().filter(|index| **index == 0).count() as i64;
            *count = match repeats {
                _ if position < self.scalars => unknown(),
                [every] => unknown().wrapping_mul(*every),
                _ => {
                    let own = rest.split_off(..indices.len()).unwrap_or_default();
                    let each = indices.iter().zip(own).map(|(index, repeats)| if *index == 0 { *repeats } else { 0 });
                    each.fold(0, i64::wrapping_add)
                }
            };
        }
        Ok(())
    }
}
