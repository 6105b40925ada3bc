//! Where values come from. A source walks its own format, and leaves every check of a value to the builder.

pub mod arrays;
pub mod delimited;
pub mod infer_request;
pub mod json;
pub mod python;
pub mod split_string;
