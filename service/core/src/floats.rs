//! Floats of each precision, and their decimal text.

/// The precision that a float was sent in, which says up to where it holds integers exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Width {
    Half,
    Single,
    Double,
}

impl Width {
    pub fn exact_below(self) -> f64 {
        match self {
            Self::Half => 2048.0,
            Self::Single => 16_777_216.0,
            Self::Double => 9_007_199_254_740_992.0,
        }
    }

    pub fn round(self, number: f64) -> f64 {
        match self {
            Self::Half => half::f16::from_f64(number).to_f64(),
            Self::Single => f64::from(number as f32),
            Self::Double => number,
        }
    }
}

/// Quicker than `fract`, which is a library call on most x86-64 builds. Every float from 2^53 on is integral.
pub fn is_integral(number: f64) -> bool {
    number as i64 as f64 == number || (number.is_finite() && number.abs() >= Width::Double.exact_below())
}

/// A number in digits. Rust would also read `inf` and `nan`.
pub fn parse_decimal(text: &str) -> Option<f64> {
    text.ends_with(|last: char| last.is_ascii_digit() || last == '.').then(|| text.parse().ok())?
}
