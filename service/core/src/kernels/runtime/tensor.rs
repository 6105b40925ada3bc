//! ONNX Runtime's tensors, as slices of a checked type.

use std::ffi::c_int;
use std::ptr::{from_mut, null};
use std::slice;

use half::f16;
use ort_sys::{ONNXTensorElementDataType as ElementType, OrtValue};

use super::ort;
use crate::kernels::{Result, ensure};

/// A number for which any bits are a value, and all zeros are 0.
pub trait Element: Copy + Send + Sync {
    const TYPE: ElementType;
}

impl Element for i64 {
    const TYPE: ElementType = ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;
}

impl Element for f32 {
    const TYPE: ElementType = ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
}

impl Element for f16 {
    const TYPE: ElementType = ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16;
}

impl Element for i8 {
    const TYPE: ElementType = ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8;
}

#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    value: &'a OrtValue,
    /// Not the enum, which lacks the types of later runtimes.
    element: c_int,
    pub shape: &'a [i64],
}

impl<'a> Tensor<'a> {
    /// # Safety
    /// The value is null, or is in the CPU's memory and stays as it is for `'a`.
    pub(super) unsafe fn new(value: *const OrtValue) -> Result<Self> {
        let (mut element, mut shape, mut axes) = (0, null(), 0);
        // SAFETY: the call fails unless the value is a tensor, and the shape is that tensor's own.
        unsafe {
            let value = value.as_ref().ok_or("a tensor is left out")?;
            let found = from_mut::<c_int>(&mut element).cast();
            ort!(GetTensorElementTypeAndShapeDataReference(value, found, &mut shape, &mut axes))?;
            Ok(Self { value, element, shape: if axes == 0 { &[] } else { slice::from_raw_parts(shape, axes) } })
        }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().fold(1, |count, size| count.wrapping_mul(*size as usize))
    }

    pub fn is_strings(&self) -> bool {
        self.element == ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING as c_int
    }

    pub fn holds<T: Element>(&self) -> bool {
        self.element == T::TYPE as c_int
    }

    /// Its elements, whatever its shape. `name` is what an error calls it.
    pub fn numbers<T: Element>(&self, name: &str) -> Result<&'a [T]> {
        self.check::<T>(name)?;
        if self.len() == 0 {
            return Ok(&[]);
        }
        let mut data = null();
        // SAFETY: the data is `len` elements of type `T`, and its address is checked.
        unsafe {
            ort!(GetTensorData(self.value, &mut data))?;
            ensure!(!data.is_null() && data.cast::<T>().is_aligned(), "{name} are not aligned in memory");
            Ok(slice::from_raw_parts(data.cast(), self.len()))
        }
    }

    pub fn vector<T: Element>(&self, name: &str) -> Result<&'a [T]> {
        ensure!(self.shape.len() == 1, "{name} have shape {:?}, not one axis", self.shape);
        self.numbers(name)
    }

    pub fn strings(&self, name: &str) -> Result<Strings> {
        ensure!(self.is_strings(), "{name} are not strings");
        let (mut size, mut starts) = (0, vec![0; self.len() + 1]);
        // SAFETY: the runtime is told the size of both buffers.
        unsafe {
            ort!(GetStringTensorDataLength(self.value, &mut size))?;
            let mut bytes = vec![0u8; size];
            ort!(GetStringTensorContent(self.value, bytes.as_mut_ptr().cast(), size, starts.as_mut_ptr(), self.len()))?;
            starts[self.len()] = size;
            Ok(Strings { bytes, starts })
        }
    }

    pub(super) fn check<T: Element>(&self, name: &str) -> Result<()> {
        ensure!(self.holds::<T>(), "{name} are not of type {}", std::any::type_name::<T>());
        Ok(())
    }
}

/// A copy of a tensor's strings, one after another.
pub struct Strings {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Strings {
    #[inline]
    pub fn get(&self, at: usize) -> &[u8] {
        &self.bytes[self.starts[at]..self.starts[at + 1]]
    }
}
