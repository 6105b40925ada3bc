//! How the builder walks a source of values, whatever its format.

use crate::fault::Result;
use crate::value::Value;

/// A position in a source of nested values.
pub trait Input {
    type Mark;

    /// The value here. A scalar is consumed; a list or an object must then be walked to its end, or skipped.
    fn value(&mut self) -> Result<Value<'_>>;

    /// Moves to item `index` of a list, which it enters at 0. At the list's end it leaves, and returns false.
    fn item(&mut self, index: usize) -> Result<bool>;

    /// As `item`, for an object: returns the key, and moves to its value.
    fn key(&mut self, _index: usize) -> Result<Option<Value<'_>>> {
        Ok(None)
    }

    /// A fast path for `key`, where the key is expected. `key` is JSON with its colon, and is consumed if next.
    fn try_key(&mut self, _index: usize, _key: &[u8]) -> Result<bool> {
        Ok(false)
    }

    /// A fast path for `value`, where an integer is expected. It consumes a bare one if `take` makes something of it.
    fn try_integer<T>(&mut self, _take: impl FnOnce(i128) -> Option<T>) -> Option<T> {
        None
    }

    /// A fast path for a whole list, where integers are expected. It hands each item to `take`, and consumes the list.
    ///
    /// It returns false, and stays at the list, when `take` does or when an item is not plainly an integer.
    fn try_integers(&mut self, _take: impl FnMut(i128) -> bool) -> bool {
        false
    }

    /// Whether an object is here. It consumes nothing.
    fn is_object(&mut self) -> Result<bool> {
        Ok(matches!(self.value()?, Value::Object))
    }

    /// Consumes the value here, with all that it holds. Only a stream has work to do.
    fn skip(&mut self) -> Result<()> {
        Ok(())
    }

    /// How many times what lies between `mark` and here is still to come, if the source can tell.
    fn remaining_ratio(&self, _mark: &Self::Mark) -> usize {
        0
    }

    fn mark(&self) -> Self::Mark;

    fn rewind(&mut self, mark: &Self::Mark);

    /// The length of the list at `mark`.
    fn count(&mut self, mark: &Self::Mark) -> Result<usize> {
        self.rewind(mark);
        let mut count = 0;
        while self.item(count)? {
            self.skip()?;
            count += 1;
        }
        Ok(count)
    }
}

/// A lone scalar is a source too.
impl Input for Value<'_> {
    type Mark = ();

    fn value(&mut self) -> Result<Value<'_>> {
        Ok(*self)
    }

    fn item(&mut self, _index: usize) -> Result<bool> {
        Ok(false)
    }

    fn mark(&self) {}

    fn rewind(&mut self, _mark: &()) {}
}
