//! Recognising a request's head that repeats the last one but for the body's length. It parses no HTTP.

use pyo3::prelude::*;
use pyo3::types::PyBytes;

const MOST_DIGITS: usize = 11;

/// A head's bytes, before and after the digits of its length.
#[pyclass(frozen, module = "rawserve._core")]
pub struct HeadPattern {
    before: Vec<u8>,
    after: Vec<u8>,
}

#[pymethods]
impl HeadPattern {
    #[new]
    fn new(before: &[u8], after: &[u8]) -> Self {
        Self { before: before.into(), after: after.into() }
    }

    #[pyo3(signature = (data, /))]
    fn find(&self, data: &[u8]) -> Option<(usize, u64)> {
        let rest = data.strip_prefix(&*self.before).filter(|_| !self.before.is_empty())?;
        let (digits, rest) =
            rest.split_at(rest.iter().take(MOST_DIGITS).take_while(|byte| byte.is_ascii_digit()).count());
        let body = rest.strip_prefix(&*self.after).filter(|_| !digits.is_empty())?;
        Some((data.len() - body.len(), digits.iter().fold(0, |length, digit| 10 * length + u64::from(digit - b'0'))))
    }

    #[pyo3(signature = (data, /))]
    fn whole_body<'py>(&self, py: Python<'py>, data: &[u8]) -> Option<Bound<'py, PyBytes>> {
        let (start, length) = self.find(data)?;
        (data[start..].len() as u64 == length).then(|| PyBytes::new(py, &data[start..]))
    }
}
