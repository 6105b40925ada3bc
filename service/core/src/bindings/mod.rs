//! The classes through which Python reads, cuts and collates columns. Nothing else in the crate uses them.

mod columns;
pub mod reader;
pub mod signature;
