//! A CubeCL runtime that runs and checks GPU kernels on the CPU.
