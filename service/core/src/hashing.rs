//! A hashed feature's values as buckets. Stored models depend on each function, so none may ever change.

use md5::{Digest, Md5};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// The fields of Python's `Hashing`, which documents them.
#[derive(FromPyObject)]
pub struct Hashing {
    function: Function,
    buckets: std::num::NonZeroU64,
    unsigned: bool,
    pub missing: i64,
}

enum Function {
    Murmur32,
    Murmur64,
    Fingerprint64,
    Crc32,
    Md5,
    City64,
}

impl FromPyObject<'_, '_> for Function {
    type Error = PyErr;

    fn extract(name: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match name.extract()? {
            "murmur3_32" => Ok(Self::Murmur32),
            "murmur3_64" => Ok(Self::Murmur64),
            "fingerprint64" => Ok(Self::Fingerprint64),
            "crc32" => Ok(Self::Crc32),
            "md5" => Ok(Self::Md5),
            "city64" => Ok(Self::City64),
            other => Err(PyValueError::new_err(format!("no hash {other}"))),
        }
    }
}

impl Hashing {
    pub fn bucket_of_text(&self, text: &str) -> i64 {
        let (bytes, buckets) = (text.as_bytes(), self.buckets.get());
        let murmur = |signed: i64, unsigned: u64| {
            if self.unsigned { unsigned % buckets } else { signed.rem_euclid(buckets as i64) as u64 }
        };
        (match self.function {
            Function::Murmur32 => {
                let hash = murmur3::murmur3_32_of_slice(bytes, 0);
                murmur((hash as i32).into(), hash.into())
            }
            Function::Murmur64 => {
                let first_half = murmur3::murmur3_x64_128_of_slice(bytes, 0) as u64;
                murmur(first_half as i64, first_half)
            }
            Function::Fingerprint64 => farmhash2::fingerprint64(bytes) % buckets,
            Function::Crc32 => u64::from(crc32fast::hash(bytes)) % buckets,
            Function::Md5 => (u128::from_be_bytes(Md5::digest(bytes).into()) % u128::from(buckets)) as u64,
            Function::City64 => naive_cityhash::cityhash64(bytes) % buckets,
        }) as i64
    }

    /// An id is hashed as its decimal text.
    pub fn bucket_of_id(&self, bits: u64) -> i64 {
        self.bucket_of_text(&if self.unsigned { bits.to_string() } else { (bits as i64).to_string() })
    }
}
