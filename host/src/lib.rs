//! Matrices in host memory, and the f64 reference that tilefeed's results are checked against.

mod element;
mod matrix;
mod product;
mod reference;

pub use element::{decode, encode, round};
pub use matrix::{DeviceMatrix, HostMatrix, LengthError, ReadError};
pub use reference::{Coverage, Mismatch, Reference, Tolerance, Verdict};
