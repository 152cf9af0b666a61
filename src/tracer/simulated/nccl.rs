//! Simulates NCCL's communicators. Collectives move no data and wait for no one.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;

use crate::abi::{Out, SUCCESS, Status, locked};
use crate::runtime::take_for_library;

const NCCL_UNHANDLED_CUDA_ERROR: Status = 1;
const NCCL_INVALID_ARGUMENT: Status = 4;
const NCCL_SPLIT_NOCOLOR: c_int = -1;
/// A communicator of one rank takes this much device memory on an H100.
const COMMUNICATOR_SIZE: u64 = 388 << 20;
/// The first communicator takes this much more.
const SHARED_SIZE: u64 = 106 << 20;

/// An `ncclUniqueId`, which is passed by value.
#[repr(C)]
pub struct UniqueId([u8; 128]);

/// This has each communicator's number of ranks, and this process's rank in it.
static COMMUNICATORS: Mutex<BTreeMap<u64, (c_int, c_int)>> = Mutex::new(BTreeMap::new());

fn find(communicator: u64) -> Result<(c_int, c_int), Status> {
    locked(&COMMUNICATORS).get(&communicator).copied().ok_or(NCCL_INVALID_ARGUMENT)
}

fn create(place: (c_int, c_int)) -> Result<u64, Status> {
    let shared = if locked(&COMMUNICATORS).is_empty() { SHARED_SIZE } else { 0 };
    let handle = take_for_library(COMMUNICATOR_SIZE + shared).ok_or(NCCL_UNHANDLED_CUDA_ERROR)?;
    locked(&COMMUNICATORS).insert(handle, place);
    Ok(handle)
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: Out<UniqueId>) -> Status {
    id.set(UniqueId([0; 128]))
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclCommInitRank(
    made: Out<u64>,
    ranks: c_int,
    _: UniqueId,
    rank: c_int,
) -> Status {
    made.set_ok(create((ranks, rank)))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRankScalable(made: Out<u64>, ranks: c_int, rank: c_int) -> Status {
    made.set_ok(create((ranks, rank)))
}

/// PyTorch passes the new rank as the key. The new size is unknown here, so the old one stands.
#[unsafe(no_mangle)]
extern "C" fn ncclCommSplit(parent: u64, colour: c_int, key: c_int, made: Out<u64>) -> Status {
    match colour {
        NCCL_SPLIT_NOCOLOR => made.set(0),
        _ => made.set_ok(find(parent).and_then(|(ranks, _)| create((ranks, key)))),
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommCount(communicator: u64, ranks: Out<c_int>) -> Status {
    ranks.set_ok(find(communicator).map(|(ranks, _)| ranks))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommUserRank(communicator: u64, rank: Out<c_int>) -> Status {
    rank.set_ok(find(communicator).map(|(_, rank)| rank))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(_communicator: u64, error: Out<Status>) -> Status {
    error.set(SUCCESS)
}
