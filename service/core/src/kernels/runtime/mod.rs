//! The boundary with ONNX Runtime's C API. No pointer leaves this module, and no panic leaves through it.

mod call;
mod operators;
mod tensor;

use std::ffi::{CStr, CString};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use ort_sys::{OrtApi, OrtErrorCode, OrtStatusPtr};

pub use self::call::{Attributes, Call};
pub use self::tensor::{Element, Strings, Tensor};
use super::Result;

static API: OnceLock<&'static OrtApi> = OnceLock::new();

fn api() -> &'static OrtApi {
    API.get().expect("registering comes first")
}

/// Calls a function of the C API, and turns its status into a result. The caller must pass valid pointers.
macro_rules! ort {
    ($function:ident($($argument:expr),*)) => {
        $crate::kernels::runtime::take_status(($crate::kernels::runtime::api().$function)($($argument),*))
    };
}

use ort;

/// # Safety
/// The status is null, or was just returned by the C API.
#[inline]
unsafe fn take_status(status: OrtStatusPtr) -> Result<()> {
    if status.0.is_null() {
        return Ok(());
    }
    // SAFETY: the message is copied before the status that owns it is released.
    unsafe {
        let message = CStr::from_ptr((api().GetErrorMessage)(status.0)).to_string_lossy().into_owned();
        (api().ReleaseStatus)(status.0);
        Err(message)
    }
}

fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("the kernel panicked".into()))
}

/// Runs `work` for ONNX Runtime, which gets an error or a panic as a status.
fn as_status(work: impl FnOnce() -> Result<()>) -> OrtStatusPtr {
    let Err(message) = catch_panic(work) else { return OrtStatusPtr::default() };
    let message = CString::new(message).unwrap_or_default();
    // SAFETY: the message is a C string, which the status copies.
    unsafe { (api().CreateStatus)(OrtErrorCode::ORT_INVALID_ARGUMENT, message.as_ptr()) }
}

/// Fetches a value whose size the C API tells on a first call, with a null buffer.
fn fetch<T: Clone + Default>(mut call: impl FnMut(*mut T, &mut usize) -> Result<()>) -> Result<Vec<T>> {
    let mut size = 0;
    call(std::ptr::null_mut(), &mut size)?;
    let mut buffer = vec![T::default(); size];
    call(buffer.as_mut_ptr(), &mut size).map(|()| buffer)
}

/// As `fetch`, for a C string.
fn fetch_text(call: impl FnMut(*mut u8, &mut usize) -> Result<()>) -> Result<String> {
    Ok(String::from_utf8_lossy(&fetch(call)?).trim_end_matches('\0').into())
}
