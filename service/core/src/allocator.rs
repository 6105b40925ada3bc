//! The core's allocator. A request makes dozens of small allocations, for which this is quicker than the system's.

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Left alone, it keeps tens of megabytes of what a burst of large requests has freed.
#[pyfunction]
#[expect(unsafe_code)]
pub fn release_free_memory(py: Python<'_>) {
    // SAFETY: it may be called on any thread at any time, and touches no block that is in use.
    py.detach(|| unsafe { libmimalloc_sys::mi_collect(true) });
}
