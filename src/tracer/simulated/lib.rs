//! In a dry run, this library takes the place of CUDA's driver and runtime, cuBLAS, cuDNN, NCCL,
//! NVML and CUPTI. Memory is accounted for and has addresses, but holds no data, and kernels do
//! nothing.
//!
//! Programs load it as `libcuda.so.1` and `libnvidia-ml.so.1`. The other libraries come with
//! PyTorch, and `redirect` points their symbols here. A function may leave out trailing parameters
//! that it does not read, since the C calling convention allows that.
#![cfg(target_os = "linux")]
#![allow(unsafe_code, non_snake_case)]

mod abi;
mod blas;
mod copies;
mod cudnn;
mod cupti;
mod driver;
mod memory;
mod nccl;
mod node;
mod nvml;
mod operations;
mod pool;
mod properties;
mod redirect;
mod runtime;
mod streams;
mod symbols;
