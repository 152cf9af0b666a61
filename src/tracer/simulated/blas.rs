//! Simulates the few functions of cuBLAS that return something. PyTorch gives cuBLAS its
//! workspaces, so their sizes are the real ones.

use std::ffi::c_int;

use crate::abi::{Out, Status};
use crate::node::NODE;
use crate::runtime::take_for_library;

const CUBLAS_STATUS_ALLOC_FAILED: Status = 3;
/// A handle takes this much device memory for itself on an H100.
const HANDLE_SIZE: u64 = 66 << 20;
/// Before Hopper, cuBLAS's default workspace is 4 MiB rather than 32, and a handle has two.
const OLDER_HANDLE_SIZE: u64 = 10 << 20;

#[unsafe(no_mangle)]
extern "C" fn cublasCreate_v2(handle: Out<u64>) -> Status {
    let size = if NODE.capability >= 90 { HANDLE_SIZE } else { OLDER_HANDLE_SIZE };
    handle.set_ok(take_for_library(size).ok_or(CUBLAS_STATUS_ALLOC_FAILED))
}

/// Every mode of a handle has its default, which is 0.
#[unsafe(no_mangle)]
pub extern "C" fn cublasGetMathMode(_handle: u64, mode: Out<c_int>) -> Status {
    mode.set(0)
}

/// The result is one `cublasLtMatmulHeuristicResult_t`, which needs no workspace.
#[unsafe(no_mangle)]
extern "C" fn cublasLtMatmulAlgoGetHeuristic(
    _handle: u64,
    _operation: u64,
    _a: u64,
    _b: u64,
    _c: u64,
    _d: u64,
    _preference: u64,
    _wanted: c_int,
    result: Out<[u64; 12]>,
    count: Out<c_int>,
) -> Status {
    result.set([0; 12]);
    count.set(1)
}
