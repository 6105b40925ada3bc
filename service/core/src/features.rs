//! A model's features and a request's limits, as the builder needs them. Python has checked the fields.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::domain::{Bounds, Choices};
use crate::element::Element;
use crate::hashing::Hashing;
use crate::owned::OwnedValue;
use crate::text::Tokeniser;
use crate::value::Value;

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Scalar,
    Vector,
    List,
    Text,
}

impl FromPyObject<'_, '_> for Layout {
    type Error = PyErr;

    fn extract(name: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match name.extract()? {
            "scalar" => Ok(Self::Scalar),
            "vector" => Ok(Self::Vector),
            "list" => Ok(Self::List),
            "text" => Ok(Self::Text),
            other => Err(PyValueError::new_err(format!("no layout {other}"))),
        }
    }
}

/// The fields of Python's `Rules`, which documents them.
#[derive(FromPyObject)]
pub struct Feature {
    pub name: String,
    pub layout: Layout,
    pub dtype: Element,
    pub tensors: Vec<Py<PyString>>,
    pub shape: Vec<usize>,
    pub stand_in: Py<PyAny>,
    pub required: bool,
    pub tidy: bool,
    pub lower: bool,
    pub plain_codes: bool,
    pub thousands_point: bool,
    pub missing_values: Vec<String>,
    pub separator: Option<String>,
    pub max_length: Option<usize>,
    pub overflow: String,
    pub padded: bool,
    pub weights: Option<usize>,
    pub spread_with: Vec<usize>,
    pub compact: bool,
    pub broadcast: bool,
    pub takes_nan: bool,
    pub is_plain: bool,
    pub bounds: Vec<Bounds>,
    pub choices: Option<Choices>,
    pub hashing: Option<Hashing>,
    pub tokeniser: Tokeniser,
}

impl Feature {
    pub fn is_ragged(&self) -> bool {
        matches!(self.layout, Layout::List | Layout::Text)
    }

    pub fn item_values(&self) -> usize {
        self.shape.iter().product()
    }

    /// The values that a row costs before any list's length is added.
    pub fn row_values(&self) -> usize {
        if self.is_ragged() { 1 } else { self.item_values() }
    }

    pub fn means_missing(&self, text: &str) -> bool {
        self.missing_values.iter().any(|marker| marker == text)
    }
}

/// An optional input's name, and the positions of the features that it is about.
pub type OptionalInput = (Py<PyString>, Vec<usize>);

pub struct Features {
    pub all: Vec<Feature>,
    pub positions: FxHashMap<String, usize>,
    /// Names that a row may hold although they are no features.
    pub ignored: FxHashSet<String>,
    /// Each name as a key in JSON, with its colon.
    pub json_keys: Vec<Vec<u8>>,
    pub row_values: usize,
    /// For each feature, those of its `missing_values` that are numbers of its type.
    pub missing_numbers: Vec<Vec<u64>>,
    pub required: Vec<usize>,
    /// The positions of those that have bounds or choices.
    pub restricted: Vec<usize>,
    /// The positions of those whose size differs from row to row: lists, texts and strings.
    pub varying: Vec<usize>,
    /// The position of each list that has weights, and of those.
    pub weighted: Vec<(usize, usize)>,
    pub spreads: Vec<OptionalInput>,
    pub repeats: Option<OptionalInput>,
}

impl Features {
    pub fn new(
        all: Vec<Feature>,
        spreads: Vec<OptionalInput>,
        repeats: Option<OptionalInput>,
        ignored: Vec<String>,
    ) -> Self {
        let numbers = |feature: &Feature| {
            let read = feature.missing_values.iter().filter_map(|text| feature.dtype.read(Value::Str(text)).ok());
            read.map(|number| number.bits).collect()
        };
        Self {
            positions: all.iter().enumerate().map(|(position, feature)| (feature.name.clone(), position)).collect(),
            ignored: ignored.into_iter().collect(),
            json_keys: all.iter().map(|feature| json_key(&feature.name)).collect(),
            row_values: all.iter().map(Feature::row_values).sum(),
            missing_numbers: all.iter().map(numbers).collect(),
            required: (0..all.len()).filter(|position| all[*position].required).collect(),
            restricted: (0..all.len()).filter(|at| !all[*at].bounds.is_empty() || all[*at].choices.is_some()).collect(),
            varying: (0..all.len()).filter(|at| all[*at].is_ragged() || all[*at].dtype == Element::Str).collect(),
            weighted: all.iter().enumerate().filter_map(|(position, each)| Some((position, each.weights?))).collect(),
            all,
            spreads,
            repeats,
        }
    }

    pub fn names(&self) -> OwnedValue {
        OwnedValue::List(self.all.iter().map(|feature| feature.name.as_str().into()).collect())
    }

    /// The name of the feature, if there is just one. TF Serving's requests may leave it out.
    pub fn only_name(&self) -> Option<&str> {
        if let [only] = &self.all[..] { Some(&only.name) } else { None }
    }

    /// Whether columns that were read for one mean the same to the other, as before and after fitting.
    pub fn has_same_layout(&self, other: &Self) -> bool {
        let alike = |(one, other): (&Feature, &Feature)| {
            (one.layout, one.dtype, &one.shape) == (other.layout, other.dtype, &other.shape)
        };
        std::ptr::eq(self, other) || self.all.len() == other.all.len() && self.all.iter().zip(&other.all).all(alike)
    }
}

pub fn json_key(name: &str) -> Vec<u8> {
    let mut key = Vec::new();
    let mut writer = jiter::JsonWriter::new(&mut key);
    writer.write_str(name).expect("a name fits in memory");
    writer.finish();
    key.push(b':');
    key
}

#[derive(Clone, FromPyObject)]
pub struct Limits {
    pub max_request_rows: usize,
    pub max_request_values: usize,
    pub max_list_values: usize,
    pub max_string_chars: usize,
    pub max_nesting: usize,
}
