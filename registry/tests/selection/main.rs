//! Selection through the library's public API, on the simulator's devices.

mod bars;
mod cache;
mod config;
mod devices;
mod disk;
mod explain;
mod large_files;
#[cfg(target_os = "linux")]
mod launches;
mod later_values;
mod memory;
mod model;
mod plugins;
mod precedence;
mod support;
mod swap;
mod tuning;
mod tuning_file;
