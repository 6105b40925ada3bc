//! The native core of rawserve.

#[pyo3::pymodule]
mod _core {}
