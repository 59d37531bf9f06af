//! A fourth loading strategy and a fourth role rule. Linking this crate is all that it takes.

mod loader;
mod role;
