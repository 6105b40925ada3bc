//! What ONNX Runtime gives a kernel: its node's attributes once, and tensors and threads for each run.

use std::cell::Cell;
use std::ffi::{CString, c_void};
use std::mem::MaybeUninit;
use std::ptr::{from_ref, null, null_mut};
use std::slice;
use std::sync::{Mutex, OnceLock};

use ort_sys::{OrtKernelContext, OrtKernelInfo, OrtValue};

use super::{Element, Tensor, api, catch_panic, fetch, fetch_text, ort};
use crate::kernels::{Result, TASK_VALUES, ensure};

pub struct Attributes<'a>(pub(super) &'a OrtKernelInfo);

impl Attributes<'_> {
    pub fn integer(&self, name: &str) -> Result<i64> {
        let (name, mut value) = (c_name(name), 0);
        // SAFETY: the name is a C string.
        unsafe { ort!(KernelInfoGetAttribute_int64(self.0, name.as_ptr(), &mut value)).map(|()| value) }
    }

    pub fn integers(&self, name: &str) -> Result<Vec<i64>> {
        let name = c_name(name);
        // SAFETY: the buffer is null, or holds `size` items.
        fetch(|buffer, size| unsafe { ort!(KernelInfoGetAttributeArray_int64(self.0, name.as_ptr(), buffer, size)) })
    }

    pub fn text(&self, name: &str) -> Result<String> {
        let name = c_name(name);
        // SAFETY: the buffer is null, or holds `size` bytes.
        fetch_text(|text, size| unsafe {
            ort!(KernelInfoGetAttribute_string(self.0, name.as_ptr(), text.cast(), size))
        })
    }

    /// An input that is the same in every run, as a stored table is.
    pub fn constant_input(&self, position: usize) -> Option<Tensor<'_>> {
        let (mut is_constant, mut value) = (0, null());
        // SAFETY: the value is null unless it is a constant, which the session keeps while it makes its kernels.
        unsafe {
            ort!(KernelInfoGetConstantInput_tensor(self.0, position, &mut is_constant, &mut value)).ok()?;
            Tensor::new(value).ok().filter(|_| is_constant != 0)
        }
    }

    /// Calls `read` with a copy of a tensor attribute.
    pub fn with_tensor<T>(&self, name: &str, read: impl FnOnce(Tensor<'_>) -> Result<T>) -> Result<T> {
        let (name, mut allocator, mut value) = (c_name(name), null_mut(), null_mut());
        // SAFETY: the copy is in the CPU's memory, and nothing that `read` returns can borrow from it.
        unsafe {
            ort!(GetAllocatorWithDefaultOptions(&mut allocator))?;
            ort!(KernelInfoGetAttribute_tensor(self.0, name.as_ptr(), allocator, &mut value))?;
            let outcome = catch_panic(|| read(Tensor::new(value)?));
            (api().ReleaseValue)(value);
            outcome
        }
    }
}

fn c_name(name: &str) -> CString {
    CString::new(name).expect("the kernels' own names hold no NUL")
}

/// One run of one node.
pub struct Call<'a> {
    context: *mut OrtKernelContext,
    pub inputs: Vec<Tensor<'a>>,
    outputs: usize,
    next_output: Cell<usize>,
}

impl<'a> Call<'a> {
    /// # Safety
    /// The context is that of a CPU kernel, and is valid for `'a`.
    pub(super) unsafe fn new(context: *mut OrtKernelContext) -> Result<Self> {
        let (mut count, mut outputs) = (0, 0);
        // SAFETY: a run's inputs stay as they are until it returns.
        unsafe {
            ort!(KernelContext_GetInputCount(context, &mut count))?;
            ort!(KernelContext_GetOutputCount(context, &mut outputs))?;
            let mut inputs = Vec::with_capacity(count);
            for position in 0..count {
                let mut value = null();
                ort!(KernelContext_GetInput(context, position, &mut value))?;
                inputs.push(Tensor::new(value)?);
            }
            Ok(Self { context, inputs, outputs, next_output: Cell::new(0) })
        }
    }

    pub fn expect_outputs(&self, count: usize) -> Result<()> {
        ensure!(self.outputs == count, "the node has {} outputs in place of {count}", self.outputs);
        Ok(())
    }

    /// Makes the next output, full of zeros.
    pub fn output<T: Element>(&self, shape: &[i64]) -> Result<&'a mut [T]> {
        let output = self.unwritten_output::<T>(shape)?;
        // SAFETY: zeros are a value of each element type, and it is filled before it is seen as such.
        unsafe {
            output.as_mut_ptr().write_bytes(0, output.len());
            Ok(slice::from_raw_parts_mut(output.as_mut_ptr().cast(), output.len()))
        }
    }

    /// Makes the next output, all of which the kernel must write.
    pub fn unwritten_output<T: Element>(&self, shape: &[i64]) -> Result<&'a mut [MaybeUninit<T>]> {
        let position = self.next_output.replace(self.next_output.get() + 1);
        ensure!(position < self.outputs, "the node has too few outputs");
        let (mut value, mut data) = (null_mut::<OrtValue>(), null_mut());
        // SAFETY: each output is handed out once, and shares its memory with no other tensor of this run. Its type
        // and size are read back from the runtime.
        unsafe {
            ort!(KernelContext_GetOutput(self.context, position, shape.as_ptr(), shape.len(), &mut value))?;
            let tensor = Tensor::new(value)?;
            tensor.check::<T>("the outputs")?;
            let count = tensor.len();
            if count == 0 {
                return Ok(&mut []);
            }
            ort!(GetTensorMutableData(value, &mut data))?;
            Ok(slice::from_raw_parts_mut(data.cast(), count))
        }
    }

    /// Does every task, on the session's threads if they cover enough `values`. If any fail, one's error is returned.
    pub fn run_tasks<T: Send>(
        &self,
        values: usize,
        mut tasks: impl Iterator<Item = T>,
        work: impl Fn(T) -> Result<()> + Sync,
    ) -> Result<()> {
        if values < 2 * TASK_VALUES {
            return tasks.try_for_each(work);
        }
        let (tasks, failure) = (tasks.map(|task| Mutex::new(Some(task))).collect::<Vec<_>>(), OnceLock::new());
        let step = |position: usize| {
            let outcome = catch_panic(|| {
                let task = tasks[position].lock().expect("only this step locks it").take();
                work(task.expect("each step comes once"))
            });
            if let Err(message) = outcome {
                failure.get_or_init(|| message);
            }
        };
        self.in_parallel(tasks.len(), &step)?;
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// `step` must not panic.
    fn in_parallel<F: Fn(usize) + Sync>(&self, count: usize, step: &F) -> Result<()> {
        unsafe extern "C" fn call<F: Fn(usize) + Sync>(step: *mut c_void, position: usize) {
            // SAFETY: it is the closure below, which any thread may call.
            unsafe { (*step.cast::<F>())(position) }
        }
        // SAFETY: the runtime returns only when every step is done, so the closure outlives them.
        unsafe { ort!(KernelContext_ParallelFor(self.context, call::<F>, count, 0, from_ref(step).cast_mut().cast())) }
    }
}
