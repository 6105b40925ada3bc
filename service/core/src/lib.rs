//! The native core of rawserve: raw values go into checked columns, and a batch's outputs into replies.
//!
//! A source (`sources/`) hands over values and checks nothing. The builder checks each one, once. The core knows
//! features, values and limits, and nothing of sockets, queues or policy. `rawserve/_core.pyi` documents what
//! Python sees. ONNX Runtime sees `kernels/`.

mod allocator;
mod bindings;
mod builder;
mod cells;
mod collate;
mod columns;
mod digits;
mod domain;
mod element;
mod fault;
mod features;
mod floats;
mod hashing;
mod huge_pages;
mod input;
mod instant;
mod kept;
mod kernels;
mod outputs;
mod owned;
#[allow(unsafe_code)]
mod processor;
mod rendezvous;
mod replies;
mod request;
mod rows;
mod sent;
mod sources;
mod spans;
mod spelling;
mod spreads;
mod tally;
mod text;
mod value;

use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

/// Work on fewer bytes than this ends sooner than the GIL could be reacquired.
const LARGE_BYTES: usize = 256 * 1024;

/// Runs `work`, without the GIL if it covers many bytes.
fn detach_if_large<T: Send>(py: Python<'_>, bytes: usize, work: impl FnOnce() -> T + Send) -> T {
    if bytes < LARGE_BYTES { work() } else { py.detach(work) }
}

/// Turns a panic into an ordinary exception. PyO3's own is no `Exception`, so it would pass every handler.
fn catch_panic<T>(work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(PyRuntimeError::new_err("the native core panicked")))
}

/// As `catch_panic`, for work that may refuse its input.
fn raise_faults<T>(py: Python<'_>, work: impl FnOnce() -> fault::Result<T>) -> PyResult<T> {
    catch_panic(|| work().map_err(|fault| fault.raise(py)))
}

#[pymodule]
mod _core {
    #[pymodule_export]
    const LARGE_BYTES: usize = crate::LARGE_BYTES;
    #[pymodule_export]
    use crate::allocator::release_free_memory;
    #[pymodule_export]
    use crate::bindings::reader::{Reader, parse_json};
    #[pymodule_export]
    use crate::bindings::signature::Signature;
    #[pymodule_export]
    use crate::columns::{Columns, measure};
    #[pymodule_export]
    use crate::kept::Kept;
    #[pymodule_export]
    use crate::outputs::{all_finite, top_rows};
    #[pymodule_export]
    use crate::rendezvous::Rendezvous;
    #[pymodule_export]
    use crate::replies::Template;
    #[pymodule_export]
    use crate::sent::sent_tensor_rows;
    #[pymodule_export]
    use crate::sources::arrays::Array;
    #[pymodule_export]
    use crate::sources::delimited::split_lines;
    #[pymodule_export]
    use crate::sources::infer_request::count_infer_request;
    #[pymodule_export]
    use crate::tally::Tally;
    #[pymodule_export]
    use crate::text::{normalise, tokenise};
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn panic_becomes_an_error() {
        assert!(catch_panic::<()>(|| panic!("a bug")).is_err());
    }
}
