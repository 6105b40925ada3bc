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

/// The fewest digits that read back as this float, laid out as Python and NumPy print them.
pub fn spell_fraction(number: f64, width: Width) -> String {
    let reads_back = |text: &String| text.parse().is_ok_and(|back| width.round(back) == number);
    let rounded = |places: usize| format!("{number:.places$e}");
    let (shortest, positional_below) = match width {
        Width::Half => {
            // Below a power of two the floats lie closer, so a tie may read back only when it is rounded outwards.
            let both = |places| [rounded(places), format!("{:.places$e}", number * (1.0 + f64::EPSILON))];
            ((0..5).flat_map(both).find(reads_back).unwrap_or_default(), 1e3)
        }
        Width::Single => (format!("{:e}", number as f32), 1e6),
        Width::Double => (format!("{number:e}"), 1e16),
    };
    // Of two spellings that are equally near, Rust's shortest is the upper one, and Python's the even one.
    let digits = shortest.bytes().take_while(|byte| *byte != b'e').filter(u8::is_ascii_digit).count();
    let scientific = Some(rounded(digits.saturating_sub(1))).filter(reads_back).unwrap_or(shortest);
    let (mantissa, power) = scientific.split_once('e').unwrap_or_default();
    let power: i32 = power.parse().unwrap_or(0);
    if !(1e-4..positional_below).contains(&number.abs()) {
        return format!("{mantissa}e{power:+03}");
    }
    let (sign, digits) = (if number < 0.0 { "-" } else { "" }, mantissa.replace(['-', '.'], ""));
    match usize::try_from(power) {
        Ok(last_whole) => format!("{sign}{}.{}", &digits[..=last_whole], &digits[last_whole + 1..]),
        Err(_) => format!("{sign}0.{}{digits}", "0".repeat(power.unsigned_abs() as usize - 1)),
    }
}
