//! A column holds a string as its offset and length in one shared buffer, packed into 64 bits.

use std::ops::Range;

pub fn to_u32(size: usize) -> u32 {
    u32::try_from(size).expect("one set of columns holds under 4 GiB")
}

/// A string's place in the text of its columns, as a value.
pub fn span(range: Range<usize>) -> u64 {
    u64::from(to_u32(range.len())) << 32 | u64::from(to_u32(range.start))
}

pub fn span_bytes(span: u64) -> usize {
    (span >> 32) as usize
}

/// Adds a string to the text of some columns, and returns its `span`.
pub fn store(string: &str, text: &mut String) -> u64 {
    text.push_str(string);
    span(text.len() - string.len()..text.len())
}
