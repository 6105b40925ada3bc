//! The types of number that a table may hold. `docs/model-file.md` specifies each.

use half::f16;

use super::runtime::Element;
use crate::processor::CACHE_LINE_BYTES;

pub trait Stored: Element {
    /// Whether an embedding ends with one more number, which gives the scale of the others.
    const HAS_SCALE: bool = false;
    const LINE_VALUES: usize = CACHE_LINE_BYTES / size_of::<Self>();

    /// Has no branch and no call, so that it becomes vector instructions.
    fn widen(self) -> f32;

    #[inline(always)]
    fn scale(self) -> f32 {
        1.0
    }
}

impl Stored for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }
}

impl Stored for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        const LEAST_NORMAL: u32 = 0x0400;
        const INFINITY: u32 = 0x7c00;
        const BIASES_APART: u32 = (127 - 15) << 23;
        let (sign, size) = (u32::from(self.to_bits() & 0x8000), u32::from(self.to_bits() & 0x7fff));
        let normal = (size << 13) + if size < INFINITY { BIASES_APART } else { 2 * BIASES_APART };
        let subnormal = (size as i32 as f32 / (1 << 24) as f32).to_bits();
        f32::from_bits(sign << 16 | if size < LEAST_NORMAL { subnormal } else { normal })
    }
}

impl Stored for i8 {
    const HAS_SCALE: bool = true;

    #[inline(always)]
    fn widen(self) -> f32 {
        self.into()
    }

    #[inline(always)]
    fn scale(self) -> f32 {
        static SCALES: [f32; 256] = scales(1.125);
        SCALES[usize::from(self.cast_unsigned())]
    }
}

/// The base to the power of each int8, in the order of their bits.
const fn scales(base: f64) -> [f32; 256] {
    let (mut scales, mut exponent, mut power) = ([1.0; 256], 1, base);
    while exponent <= 128 {
        scales[exponent] = power as f32;
        scales[256 - exponent] = (1.0 / power) as f32;
        (exponent, power) = (exponent + 1, power * base);
    }
    scales
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_float16_keeps_its_value() {
        for number in (0..=u16::MAX).map(f16::from_bits) {
            let (ours, theirs) = (number.widen(), number.to_f32());
            assert!(ours.to_bits() == theirs.to_bits() || (ours.is_nan() && theirs.is_nan()), "{number}");
        }
    }

    #[test]
    fn every_exponent_gives_its_power() {
        for exponent in i8::MIN..=i8::MAX {
            assert_eq!(exponent.scale(), 1.125_f64.powi(exponent.into()) as f32);
        }
    }
}
