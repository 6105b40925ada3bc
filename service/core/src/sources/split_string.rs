//! The pieces of a string between its separators, as a list.

use crate::fault::Result;
use crate::input::Input;
use crate::value::Value;

pub struct SplitString<'a> {
    all: Vec<&'a str>,
    at: usize,
}

impl<'a> SplitString<'a> {
    pub fn new(all: Vec<&'a str>) -> Self {
        Self { all, at: 0 }
    }
}

impl Input for SplitString<'_> {
    type Mark = ();

    fn value(&mut self) -> Result<Value<'_>> {
        Ok(Value::Str(self.all[self.at]))
    }

    fn item(&mut self, index: usize) -> Result<bool> {
        self.at = index;
        Ok(index < self.all.len())
    }

    fn mark(&self) {}

    fn rewind(&mut self, _mark: &()) {}
}
