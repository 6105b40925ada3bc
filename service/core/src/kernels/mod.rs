//! CPU kernels that take the place of a format 2 file's functions. `docs/model-file.md` specifies each function.
//!
//! ONNX Runtime loads this library a second time, as custom operators. Of this folder, only `runtime/` holds
//! `unsafe` code. The kernels see slices, so a damaged file or a bad tensor cannot make them read out of bounds.

mod accumulators;
mod bags;
mod column_slice;
mod count;
mod embed;
mod key_table;
mod lookup;
mod numbers;
mod pool;
#[allow(unsafe_code)]
mod runtime;
mod stored;
mod table;

use self::runtime::{Attributes, Call, Element};

/// The error is a message, which fails the load or the run.
type Result<T> = std::result::Result<T, String>;

/// About this many values make a task that is worth handing to another thread.
const TASK_VALUES: usize = 4096;

/// One node of a session. Several runs may use it at once.
trait Kernel: Sized + Sync {
    type Element: Element;

    fn new(attributes: &Attributes<'_>) -> Result<Self>;

    fn run(&self, call: &Call<'_>) -> Result<()>;
}

/// `ensure!(condition, "message {}", detail)` returns that error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}

use ensure;
