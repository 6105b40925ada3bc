//! Counting what a gRPC `ModelInferRequest` holds, before a protobuf library makes an object of each part.

use pyo3::prelude::*;

use crate::detach_if_large;

const INPUTS: u64 = 5;
const OUTPUTS: u64 = 6;
const SHAPE: u64 = 3;
const CONTENTS: u64 = 5;

fn varint(rest: &mut &[u8]) -> Option<u64> {
    let digits = rest.split_off(..=rest.iter().take(10).position(|byte| *byte < 0x80)?)?;
    Some(digits.iter().rev().fold(0, |integer, byte| integer << 7 | u64::from(byte & 0x7f)))
}

/// Adds up `count` over a message's fields. It gets each one's number, and its bytes if it has a length.
fn sum(mut rest: &[u8], mut count: impl FnMut(u64, Option<&[u8]>) -> Option<usize>) -> Option<usize> {
    let mut total = 0;
    while !rest.is_empty() {
        let key = varint(&mut rest)?;
        let sized = match key & 7 {
            0 => varint(&mut rest).map(|_| None)?,
            1 => rest.split_off(..8).map(|_| None)?,
            2 => Some(varint(&mut rest).and_then(|length| rest.split_off(..usize::try_from(length).ok()?))?),
            5 => rest.split_off(..4).map(|_| None)?,
            _ => return None,
        };
        total += count(key >> 3, sized)?;
    }
    Some(total)
}

fn packed_integers(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte < 0x80).count()
}

fn typed_values(contents: &[u8]) -> Option<usize> {
    sum(contents, |field, sized| match (field, sized) {
        (1..=5, Some(packed)) => Some(packed_integers(packed)),
        (6, Some(singles)) => Some(singles.len() / 4),
        (7, Some(doubles)) => Some(doubles.len() / 8),
        _ => Some(1),
    })
}

fn count(message: &[u8]) -> Option<(usize, usize)> {
    let mut values = 0;
    let fields = sum(message, |outer, sized| {
        let (INPUTS | OUTPUTS, Some(tensor)) = (outer, sized) else { return Some(1) };
        let inner = sum(tensor, |field, sized| match (outer, field, sized) {
            (INPUTS, SHAPE, Some(sizes)) => Some(1 + packed_integers(sizes)),
            (INPUTS, CONTENTS, Some(contents)) => typed_values(contents).inspect(|more| values += more).map(|_| 1),
            _ => Some(1),
        });
        Some(1 + inner?)
    })?;
    Some((fields, values))
}

#[pyfunction]
pub fn count_infer_request(py: Python<'_>, message: &[u8]) -> Option<(usize, usize)> {
    detach_if_large(py, message.len(), || count(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_and_values_are_counted_and_every_cut_inside_a_field_is_found() {
        // One input, of shape [300], with the integers 1 and 300 and an empty string.
        let message = b"\x2a\x0d\x1a\x02\xac\x02\x2a\x07\x1a\x03\x01\xac\x02\x42\x00";
        assert_eq!(count(message), Some((4, 3)));
        assert!((1..message.len()).all(|end| count(&message[..end]).is_none()));
        assert_eq!(count(b"\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"), None);
    }
}
