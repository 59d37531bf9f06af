//! Selection through the library's public API, on the simulator's devices.

mod cache;
mod config;
mod devices;
mod disk;
mod explain;
mod model;
mod plugins;
mod support;
mod tuning;
mod tuning_file;
