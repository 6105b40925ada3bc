//! Why input was refused, as data. `rawserve/signature/refusals.py` has the words for each code.

use pyo3::prelude::*;

use crate::owned::OwnedValue;

pub type Result<T> = std::result::Result<T, Box<Fault>>;

#[derive(Debug)]
pub struct Fault {
    pub code: &'static str,
    /// The value and the numbers that the message needs.
    details: Vec<OwnedValue>,
    /// Names and indices, from the value outwards.
    path: Vec<OwnedValue>,
    /// Nothing more is read after this fault, and it concerns the whole input.
    pub fatal: bool,
    /// An exception of Python code that a source called, which is raised as it is.
    raised: Option<PyErr>,
}

/// `fault!("code", details...)`, as an `Err`.
macro_rules! fault {
    ($code:literal $(, $detail:expr)*) => {
        Err($crate::fault::Fault::new($code, vec![$($detail.into()),*], false))
    };
}

/// As `fault!`, for one that ends the reading.
macro_rules! fatal {
    ($code:literal $(, $detail:expr)*) => {
        Err($crate::fault::Fault::new($code, vec![$($detail.into()),*], true))
    };
}

pub(crate) use {fatal, fault};

impl Fault {
    #[cold]
    pub fn new(code: &'static str, details: Vec<OwnedValue>, fatal: bool) -> Box<Self> {
        Box::new(Self { code, details, path: Vec::new(), fatal, raised: None })
    }

    pub fn without_place(mut self: Box<Self>) -> Box<Self> {
        self.path.clear();
        self
    }

    /// The exception that Python's `explain(code, path, details)` makes of it.
    pub fn raise(self, py: Python<'_>) -> PyErr {
        let Self { code, details, mut path, raised, .. } = self;
        path.reverse();
        raised.unwrap_or_else(|| {
            let module = py.import("rawserve.signature.refusals");
            match module.and_then(|module| module.call_method1("explain", (code, path, details))) {
                Ok(exception) => PyErr::from_value(exception),
                Err(error) => error,
            }
        })
    }
}

impl From<PyErr> for Box<Fault> {
    fn from(error: PyErr) -> Self {
        let mut fault = Fault::new("raised", Vec::new(), true);
        fault.raised = Some(error);
        fault
    }
}

pub trait Within {
    /// Puts a name or an index in front of a fault's place, as it passes out through lists and rows.
    fn within(self, outer: impl Into<OwnedValue>) -> Self;
}

impl<T> Within for Result<T> {
    #[inline]
    fn within(self, outer: impl Into<OwnedValue>) -> Self {
        self.map_err(|mut fault| {
            if !fault.fatal {
                fault.path.push(outer.into());
            }
            fault
        })
    }
}
