//! The tilefeed command line.
