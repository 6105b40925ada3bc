//! Decimal integers, eight digits at a step. Most of a request's bytes are the digits of its ids.

const EACH_BYTE: u64 = u64::MAX / 0xff;
const POWERS: [u64; 8] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000];

/// The integer of up to 64 bits that `text` starts with, as an optional minus sign and digits, and its length.
#[inline(always)]
pub fn leading_integer(text: &[u8]) -> Option<(i128, usize)> {
    let minus = text.first() == Some(&b'-');
    let (size, length) = match text.first_chunk() {
        Some(window) => leading_digits(window, minus)?,
        None => leading_digits(&padded(text), minus)?,
    };
    Some(((i128::from(size) ^ -i128::from(minus)) + i128::from(minus), length))
}

#[inline(never)]
fn padded(text: &[u8]) -> [u8; 24] {
    let mut window = [0; 24];
    window[..text.len()].copy_from_slice(text);
    window
}

/// A hashed id's sign is a coin toss, so it must be no branch, nor delay finding the end: a `minus` is read as a 0.
#[inline(always)]
fn leading_digits(window: &[u8; 24], minus: bool) -> Option<(u64, usize)> {
    let mut size = 0;
    for (step, bytes) in window.as_chunks().0.iter().enumerate() {
        // A digit becomes its value. Adding 118 to any other byte sets its top bit, if that was not set already.
        let sign = u64::from(minus & (step == 0)) * u64::from(b'-' ^ b'0');
        let word = u64::from_le_bytes(*bytes) ^ (EACH_BYTE * u64::from(b'0')) ^ sign;
        let others = (word | word.wrapping_add(EACH_BYTE * 118)) & (EACH_BYTE * 0x80);
        if others != 0 {
            let digits = others.trailing_zeros() as usize / 8;
            let last = eight_digits(word << 8 << (56 - 8 * digits));
            let size = POWERS[digits].checked_mul(size)?.checked_add(last)?;
            return (8 * step + digits > usize::from(minus)).then_some((size, 8 * step + digits));
        }
        size = size.wrapping_mul(100_000_000).wrapping_add(eight_digits(word));
    }
    None
}

/// The lowest byte holds the first digit. Neighbours merge into pairs, then fours, then all eight.
#[inline(always)]
fn eight_digits(word: u64) -> u64 {
    let pairs = (word.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_end_at_any_other_byte_and_read_as_the_standard_library_reads_them() {
        for all in ["99999999999999999999999", "18446744073709551615", "18446744073709551616", "01234567890987654321"] {
            for (length, end) in (0..=all.len()).flat_map(|length| (0..=255).map(move |end: u8| (length, end))) {
                let size = all[..length].parse::<u64>().ok().map(i128::from);
                let text = [b"-", &all.as_bytes()[..length], &[end; 30][..usize::from(end % 30)]].concat();
                if !end.is_ascii_digit() {
                    assert_eq!(leading_integer(&text), size.map(|size| (-size, length + 1)));
                    assert_eq!(leading_integer(&text[1..]), size.map(|size| (size, length)));
                }
            }
        }
        assert_eq!(leading_integer(&[b'1'; 24]), None);
    }
}
