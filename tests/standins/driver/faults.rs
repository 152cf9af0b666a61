//! Makes the simulated driver misbehave, or share its GPU, as the `STANDIN_*` variables ask.

use std::ffi::{c_char, c_int};
use std::time::Duration;
use std::{env, fs, thread};

use super::{MIB, setting, traced};
use crate::abi::{INVALID_VALUE, OUT_OF_MEMORY, Out, Status, status};
use crate::driver;
use crate::node::{self, NODE};

const CU_DEVICE_ATTRIBUTE_INTEGRATED: c_int = 18;
const LARGEST_PINNED: u64 = 1024 * MIB;

// These are private to their modules.
unsafe extern "C" {
    safe fn cudaFree(address: u64) -> Status;
    safe fn cuGetErrorName(error: Status, name: Out<*const c_char>) -> Status;
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some()
}

/// The file `STANDIN_OTHER` has the PID and the bytes of a process that has no account.
fn neighbours_bytes() -> Option<u64> {
    let text = fs::read_to_string(env::var_os("STANDIN_OTHER")?).ok()?;
    text.split_whitespace().nth(1)?.parse().ok()
}

/// Only the form `0=10240M` is understood.
fn mps_limit() -> Option<u64> {
    let limit = env::var("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT").ok()?;
    let mebibytes: u64 = limit.strip_prefix("0=")?.strip_suffix('M')?.parse().ok()?;
    (!is_set("STANDIN_NO_MPS")).then_some(mebibytes * MIB)
}

/// Returns what an allocation can have, if a limit or a neighbour withholds some of the GPU.
fn available() -> Option<u64> {
    let withheld = mps_limit().map(|limit| NODE.total - limit).or_else(neighbours_bytes)?;
    Some(node::free_on(0).saturating_sub(withheld))
}

#[unsafe(no_mangle)]
extern "C" fn instead_of_cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> Status {
    let Some(available) = available() else { return driver::cuMemGetInfo_v2(free, total) };
    total.set(NODE.total);
    free.set(available)
}

#[unsafe(no_mangle)]
extern "C" fn instead_of_cuMemAlloc_v2(address: Out<u64>, size: u64) -> Status {
    if is_set("STANDIN_HANG") {
        thread::sleep(Duration::MAX);
    }
    let is_withheld = available().is_some_and(|available| size > available);
    match setting("STANDIN_ERROR").or(is_withheld.then_some(OUT_OF_MEMORY)) {
        Some(error) => traced("cuMemAlloc_v2", &[address.address(), size], || error),
        None => driver::cuMemAlloc_v2(address, size),
    }
}

#[unsafe(no_mangle)]
extern "C" fn instead_of_cuMemHostAlloc(address: Out<u64>, size: u64) -> Status {
    if size > LARGEST_PINNED {
        return traced("cuMemHostAlloc", &[address.address(), size], || OUT_OF_MEMORY);
    }
    driver::cuMemHostAlloc(address, size)
}

#[unsafe(no_mangle)]
extern "C" fn instead_of_cudaFree(address: u64) -> Status {
    if let Some(seconds) = setting("STANDIN_SLOW_FREE").filter(|_| address != 0) {
        thread::sleep(Duration::from_secs(seconds));
    }
    cudaFree(address)
}

/// The injected error is one that has no name.
#[unsafe(no_mangle)]
extern "C" fn instead_of_cuGetErrorName(error: Status, name: Out<*const c_char>) -> Status {
    if setting("STANDIN_ERROR") == Some(error) {
        return INVALID_VALUE;
    }
    cuGetErrorName(error, name)
}

#[unsafe(no_mangle)]
extern "C" fn instead_of_cuDeviceGetAttribute(
    value: Out<c_int>,
    which: c_int,
    of: c_int,
) -> Status {
    if which == CU_DEVICE_ATTRIBUTE_INTEGRATED && is_set("STANDIN_INTEGRATED") {
        return value.set(1);
    }
    driver::cuDeviceGetAttribute(value, which, of)
}

/// Takes memory with no traced call, as the driver does for a kernel's local arrays.
#[unsafe(no_mangle)]
extern "C" fn standin_take(size: u64) -> Status {
    status(node::take(0, size))
}
