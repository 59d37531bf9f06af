//! GPU matrix multiplication on CubeCL, with plug-in tile loaders.
