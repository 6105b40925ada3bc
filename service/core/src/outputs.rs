//! A model's output tensors, copied so that they can be read without the GIL, and checked, summed or ranked.

use std::cmp::Ordering;

use numpy::{PyArray1, PyArrayDescrMethods, PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

pub enum Values {
    Singles(Vec<f32>),
    Doubles(Vec<f64>),
    Signed(Vec<i64>),
    Unsigned(Vec<u64>),
    Flags(Vec<bool>),
    Strings(Vec<String>),
}

pub struct Tensor {
    pub values: Values,
    pub shape: Vec<usize>,
}

fn copy<T: numpy::Element + Copy>(array: &Bound<'_, PyUntypedArray>) -> PyResult<Vec<T>> {
    let wanted = numpy::dtype::<T>(array.py());
    let is_ready = array.is_c_contiguous() && array.dtype().is_equiv_to(&wanted);
    let array = if is_ready { array.clone().into_any() } else { array.call_method1("astype", (wanted, "C"))? };
    Ok(array.cast::<PyArrayDyn<T>>()?.to_vec()?)
}

impl Tensor {
    pub fn new(array: &Bound<'_, PyUntypedArray>) -> PyResult<Self> {
        let values = match array.dtype().kind() {
            b'f' if array.dtype().itemsize() <= 4 => Values::Singles(copy(array)?),
            b'f' => Values::Doubles(copy(array)?),
            b'i' => Values::Signed(copy(array)?),
            b'u' => Values::Unsigned(copy(array)?),
            b'b' => Values::Flags(copy(array)?),
            _ => Values::Strings(array.call_method0("ravel")?.call_method0("tolist")?.extract()?),
        };
        Ok(Self { values, shape: array.shape().into() })
    }
}

#[pyfunction]
pub fn all_finite(arrays: Vec<Bound<'_, PyUntypedArray>>) -> PyResult<bool> {
    let is_finite = |array| -> PyResult<bool> {
        Ok(match Tensor::new(array)?.values {
            Values::Singles(values) => values.iter().all(|value| value.is_finite()),
            Values::Doubles(values) => values.iter().all(|value| value.is_finite()),
            _ => true,
        })
    };
    arrays
        .iter()
        .filter(|array| array.dtype().kind() == b'f')
        .try_fold(true, |all, array| PyResult::Ok(all && is_finite(array)?))
}

/// How many of an output's numbers are finite, and their sum.
pub fn count_and_sum(array: &Bound<'_, PyUntypedArray>) -> PyResult<(f64, f64)> {
    fn total<T>(values: Vec<T>, widen: fn(T) -> f64) -> (f64, f64) {
        let finite = values.into_iter().map(widen).filter(|value| value.is_finite());
        finite.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value))
    }
    match Tensor::new(array)?.values {
        Values::Singles(values) => Ok(total(values, f64::from)),
        Values::Doubles(values) => Ok(total(values, |value| value)),
        Values::Signed(values) => Ok(total(values, |value| value as f64)),
        Values::Unsigned(values) => Ok(total(values, |value| value as f64)),
        Values::Flags(_) | Values::Strings(_) => Err(PyTypeError::new_err("only numbers can be summed")),
    }
}

#[pyfunction]
pub fn top_rows<'py>(scores: &Bound<'py, PyUntypedArray>, count: usize) -> PyResult<Bound<'py, PyArray1<i64>>> {
    fn best<T>(scores: &[T], count: usize, compare: impl Fn(&T, &T) -> Ordering) -> Vec<i64> {
        let order = |one: &usize, other: &usize| compare(&scores[*other], &scores[*one]).then(one.cmp(other));
        let mut rows: Vec<_> = (0..scores.len()).collect();
        if count < rows.len() {
            rows.select_nth_unstable_by(count, order);
            rows.truncate(count);
        }
        rows.sort_unstable_by(order);
        rows.into_iter().map(|row| row as i64).collect()
    }
    // Adding zero makes -0.0 the same as 0.0, so that they tie.
    let rows = match Tensor::new(scores)?.values {
        Values::Singles(scores) => best(&scores, count, |one, other| (one + 0.0).total_cmp(&(other + 0.0))),
        Values::Doubles(scores) => best(&scores, count, |one, other| (one + 0.0).total_cmp(&(other + 0.0))),
        Values::Signed(scores) => best(&scores, count, Ord::cmp),
        Values::Unsigned(scores) => best(&scores, count, Ord::cmp),
        Values::Flags(_) | Values::Strings(_) => return Err(PyTypeError::new_err("only numbers can be ranked")),
    };
    Ok(PyArray1::from_vec(scores.py(), rows))
}
