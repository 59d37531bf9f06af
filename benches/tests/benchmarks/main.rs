//! The method, the shapes files and the reports.

mod method;
#[cfg(feature = "peers")]
mod peers;
mod reports;
mod shapes;
