//! The `tilefeed` binary.

fn main() {}
