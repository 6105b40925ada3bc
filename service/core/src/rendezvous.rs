//! Weighted rendezvous hashing. The formula must never change, or two releases would route one key differently.

use pyo3::prelude::*;

const HASHES: f64 = (1u128 << 64) as f64;

/// A key draws a waiting time for each choice, from the product of its hash and that of the choice's name. The time is
/// divided by the choice's share, and the shortest wins.
#[pyclass(frozen, module = "rawserve._core")]
pub struct Rendezvous {
    factors_and_shares: Vec<(u64, f64)>,
}

#[pymethods]
impl Rendezvous {
    #[new]
    fn new(choices: Vec<(String, f64)>) -> Self {
        Self { factors_and_shares: choices.iter().map(|(name, share)| (hash(name.as_bytes()) | 1, *share)).collect() }
    }

    fn pick(&self, key: &[u8]) -> usize {
        let hashed = hash(key);
        let wait = |&(factor, share): &(u64, f64)| -((hashed.wrapping_mul(factor) as f64 + 0.5) / HASHES).ln() / share;
        let waits = self.factors_and_shares.iter().map(wait).enumerate();
        waits.min_by(|(_, one), (_, other)| one.total_cmp(other)).map_or(0, |(position, _)| position)
    }
}

fn hash(bytes: &[u8]) -> u64 {
    murmur3::murmur3_x64_128_of_slice(bytes, 0) as u64
}
