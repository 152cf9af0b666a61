//! This is the CUPTI callback that runs around each traced driver call. It needs no allocation to
//! succeed, since host memory may be what ran out.

use std::ffi::{c_char, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU16, AtomicU64};

use gpumem_protocol::functions::{ArgumentSource, FUNCTIONS};
use gpumem_protocol::record::{
    CU_MEM_ALLOCATION_TYPE_MANAGED, CUDA_ERROR_OUT_OF_MEMORY, RawCall, op,
};

use super::arguments::Arguments;
use super::debug::{self, BlockChange};
use super::system::{catch_panic, now, read_field};
use super::{
    device, halt, handshake, maps, native, python_stack, ranges, torch, uses, writer, xla,
};

pub const CUPTI_CB_DOMAIN_DRIVER_API: u32 = 1;
pub const CUPTI_CB_DOMAIN_RESOURCE: u32 = 3;
/// This callback also comes with the last release of a primary context, which no driver call shows.
pub const CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING: u32 = 2;
const CUPTI_API_ENTER: u32 = 0;
const CUDA_SUCCESS: u32 = 0;
const CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: u32 = 4;
const CU_MEM_LOCATION_TYPE_DEVICE: u32 = 1;
/// The id of such a location has the device in its first byte.
const CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN: u32 = 6;

// These are indexes into a record's arguments, as `op` lists them.
const POOL_OF_ALLOC: usize = 2;
const DURATION_OF_COPY: usize = 2;
const LOCATION: usize = 2;
const TYPE_OF_POOL: usize = 3;

/// CUPTI's callback ids for the driver must stay below this.
pub const MOST_IDS: usize = 2048;
pub const NOT_TRACED: u16 = u16::MAX;

/// This maps each CUPTI callback id to its index in `FUNCTIONS`.
pub static FUNCTION_OF: [AtomicU16; MOST_IDS] = [const { AtomicU16::new(NOT_TRACED) }; MOST_IDS];

/// The leading fields of CUPTI's `CUpti_CallbackData`, which describes one driver call.
#[repr(C)]
struct CallbackData {
    site: u32,
    name: *const c_char,
    parameters: usize,
    result: *const u32,
    symbol: *const c_char,
    context: *mut c_void,
    context_id: u32,
    /// CUPTI keeps this word from a call's entry to its exit.
    correlation_data: *mut u64,
}

// Synchronises and graph launches are frequent, and matter only to a program that has these.
static HAS_POOLS: AtomicBool = AtomicBool::new(false);
static HAS_GRAPH_MEMORY: AtomicBool = AtomicBool::new(false);
/// This has a bit for each device whose default pool has reserved its address range.
static HAS_DEFAULT_POOL: AtomicU64 = AtomicU64::new(0);
/// This counts the streams that are being captured into graphs.
static CAPTURES: AtomicI32 = AtomicI32::new(0);

impl CallbackData {
    /// Describes the call for use tracking, if it has ended well or for lack of memory.
    ///
    /// # Safety
    /// CUPTI's callback for this call must still be running.
    unsafe fn ended_call(&self) -> Option<uses::EndedCall> {
        if self.site == CUPTI_API_ENTER || self.result.is_null() || !writer::is_open() {
            return None;
        }
        // SAFETY: on exit CUPTI keeps the result valid during the callback.
        let result = unsafe { *self.result };
        let has_succeeded = result == CUDA_SUCCESS;
        (has_succeeded || result == u32::from(CUDA_ERROR_OUT_OF_MEMORY)).then(|| uses::EndedCall {
            arguments: Arguments(self.parameters),
            symbol: self.symbol,
            context: (self.context, self.context_id),
            has_succeeded,
            may_be_captured: CAPTURES.load(Relaxed) > 0,
        })
    }

    /// # Safety
    /// `name` must be this call's function.
    unsafe fn device(&self, name: &str, kind: u16) -> u16 {
        let arguments = Arguments(self.parameters);
        let names_it = name.starts_with("cuDeviceGet") || name.starts_with("cuDevicePrimary");
        // SAFETY: cuda.h gives these functions a device at that position, and CUPTI keeps the
        // arguments and the context valid during this callback.
        unsafe {
            match kind {
                op::RESET | op::GRAPH_TRIM => arguments.at::<u32>(0) as u16,
                _ if names_it => arguments.at::<u32>(1) as u16,
                _ => device::of_context(self.context, self.context_id),
            }
        }
    }
}

fn bit_of(device: u16) -> u64 {
    1 << (u32::from(device) % u64::BITS)
}

/// Reading /proc/self/maps takes milliseconds, so it is done only around calls that can still
/// reserve a pool's address range.
fn may_reserve(kind: u16, fields: &[ArgumentSource], device: u16) -> bool {
    let lacks_default = HAS_DEFAULT_POOL.load(Relaxed) & bit_of(device) == 0;
    match kind {
        op::DEFAULT_POOL => lacks_default,
        op::POOL_ALLOC if CAPTURES.load(Relaxed) > 0 => !HAS_GRAPH_MEMORY.load(Relaxed),
        // A function that names no pool uses the default one.
        op::POOL_ALLOC => {
            lacks_default && fields.get(POOL_OF_ALLOC) == Some(&ArgumentSource::Fixed(0))
        }
        op::GRAPH_NODE => !HAS_GRAPH_MEMORY.load(Relaxed),
        op::POOL_CREATE => true,
        _ => false,
    }
}

/// These are reported on entry, before another thread can be given the address or the handle.
fn is_release(kind: u16) -> bool {
    matches!(kind, op::FREE | op::UNMAP | op::UNRESERVE | op::RELEASE | op::ARRAY_DESTROY)
}

/// Returns whether the call's memory is freed when its context is destroyed.
fn belongs_to_context(kind: u16) -> bool {
    matches!(kind, op::ALLOC | op::MANAGED | op::PINNED | op::ARRAY | op::IMPORT)
}

fn makes_something(kind: u16) -> bool {
    belongs_to_context(kind)
        || matches!(kind, op::RESERVE | op::CREATE | op::MAP | op::GRAPH_NODE)
        || matches!(kind, op::POOL_ALLOC | op::POOL_CREATE | op::DEFAULT_POOL)
}

/// Returns whether a call of this kind can make a block.
fn allocates(kind: u16) -> bool {
    matches!(kind, op::ALLOC | op::MANAGED | op::POOL_ALLOC | op::CREATE | op::MAP | op::ARRAY)
}

/// A framework's segment is only half of its allocation, so nothing stops the program there.
fn is_programs_own() -> bool {
    xla::current_allocator() == 0 && !torch::is_tracked()
}

pub fn own_stack() -> u64 {
    python_stack::key().unwrap_or_else(native::stack)
}

/// Returns what a call that succeeded can have done to a block.
fn block_change(call: &RawCall) -> Option<BlockChange> {
    let [_, size, rows, pitch] = call.arguments;
    match call.op {
        op::ALLOC => Some(BlockChange::Alloc(size.max(pitch).saturating_mul(rows.max(1)))),
        kind if allocates(kind) => Some(BlockChange::Alloc(size)),
        op::UNRESERVE => None,
        kind => is_release(kind).then_some(BlockChange::Free(None)),
    }
}

/// # Safety
/// `data` must be CUPTI's description of a call to that function.
#[inline(never)]
unsafe fn handle(function: u16, data: &CallbackData) {
    let Some(&(name, kind, fields)) = FUNCTIONS.get(usize::from(function)) else { return };
    let is_entering = data.site == CUPTI_API_ENTER;
    let arguments = Arguments(data.parameters);
    // SAFETY: the caller guarantees that `FUNCTIONS` describes these parameters. CUPTI keeps them
    // and `correlation_data` valid during the callback, and `result` on exit.
    unsafe {
        let mut result =
            if is_entering || data.result.is_null() { CUDA_SUCCESS } else { *data.result };
        // A capture is over even if it went wrong.
        if kind == op::CAPTURE_END {
            result = CUDA_SUCCESS;
        }
        let is_of_interest = match kind {
            _ if result != CUDA_SUCCESS => result == u32::from(CUDA_ERROR_OUT_OF_MEMORY),
            _ if is_release(kind) => is_entering,
            op::OTHER => false,
            op::CONTEXT => !is_entering && name != "cuInit",
            op::SYNC => !is_entering && HAS_POOLS.load(Relaxed),
            op::GRAPH_NODE => arguments.is_allocation_node(fields),
            op::INSTANTIATE | op::GRAPH_LAUNCH | op::GRAPH_DESTROY => {
                HAS_GRAPH_MEMORY.load(Relaxed)
            }
            op::POOL_THRESHOLD => arguments.at::<u32>(1) == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
            _ => true,
        };
        if !is_of_interest || !writer::is_open() {
            return;
        }
        let device = data.device(name, kind);
        // Only a copy back to the host has surely ended when its call returns.
        let is_timed = name == "cuMemcpyDtoH_v2" && !data.correlation_data.is_null();
        let reserves = may_reserve(kind, fields, device);
        if is_entering && !is_release(kind) {
            if allocates(kind) && is_programs_own() {
                debug::before_driver_allocation(own_stack);
            }
            if reserves {
                maps::remember();
            } else if is_timed {
                *data.correlation_data = now();
            }
            return;
        }
        let result = result as u16;
        let mut call =
            RawCall { time: now(), op: kind, function, result, device, ..RawCall::default() };
        for (argument, &field) in call.arguments.iter_mut().zip(fields) {
            *argument = arguments.read(field, result == 0);
        }
        if is_timed {
            call.arguments[DURATION_OF_COPY] = call.time.saturating_sub(*data.correlation_data);
        }
        if belongs_to_context(kind) {
            call.context = data.context as u64;
        }
        finish_call(call, reserves);
    }
}

/// A `CUmemLocation` read as one word has its type in the low half and its id in the high one.
fn device_in(location: u64) -> Option<u16> {
    let kind = location as u32;
    let id = location >> u32::BITS;
    match kind {
        CU_MEM_LOCATION_TYPE_DEVICE => Some(id as u16),
        CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN => Some((id as u8).into()),
        _ => None,
    }
}

/// Updates the flags that decide which later calls are reported.
fn update_filters(call: &RawCall, reserves: bool) {
    match call.op {
        op::GRAPH_NODE => HAS_GRAPH_MEMORY.store(true, Relaxed),
        op::POOL_ALLOC if reserves && CAPTURES.load(Relaxed) > 0 => {
            HAS_GRAPH_MEMORY.store(true, Relaxed);
        }
        op::POOL_CREATE => HAS_POOLS.store(true, Relaxed),
        // Managed memory has a default pool of its own.
        op::DEFAULT_POOL
            if call.arguments[TYPE_OF_POOL] as u32 == CU_MEM_ALLOCATION_TYPE_MANAGED => {}
        op::DEFAULT_POOL | op::POOL_ALLOC if reserves => {
            HAS_POOLS.store(true, Relaxed);
            HAS_DEFAULT_POOL.fetch_or(bit_of(call.device), Relaxed);
        }
        op::CAPTURE_BEGIN => {
            CAPTURES.fetch_add(1, Relaxed);
        }
        op::CAPTURE_END => {
            let _ = CAPTURES.fetch_update(Relaxed, Relaxed, |open| Some((open - 1).max(0)));
        }
        _ => {}
    }
}

/// Adds where the call came from and what it did to the process, and reports it.
fn finish_call(mut call: RawCall, reserves: bool) {
    let has_failed = call.result != 0;
    // These name their device, which need not be the current one.
    if matches!(call.op, op::CREATE | op::POOL_CREATE | op::DEFAULT_POOL) {
        call.device = device_in(call.arguments[LOCATION]).unwrap_or(call.device);
    }
    if reserves && let Some(range) = maps::largest_new_range() {
        call.reserved = [range.start, range.end - range.start];
    }
    if has_failed {
        call.state = maps::state();
    } else {
        update_filters(&call, reserves);
        uses::watch_allocation(&call);
    }
    if has_failed || makes_something(call.op) {
        call.allocator = xla::current_allocator();
        call.stack = own_stack();
        call.range = ranges::current(false);
    } else if call.op == op::FREE && (debug::is_on() || !HAS_POOLS.load(Relaxed)) {
        // A pool's frees are too quick to pay for a stack, and the others wait for the GPU anyway.
        call.stack = own_stack();
    }
    // With `backend:cudaMallocAsync`, each tensor is a call of its own.
    if call.op == op::POOL_ALLOC {
        torch::attribute(&mut call);
    }
    let is_programs = is_programs_own();
    match block_change(&call).filter(|_| !has_failed) {
        Some(change) if is_programs => debug::report(&call, change),
        change => {
            change.inspect(|_| debug::note_unchecked_call());
            writer::report(&call)
        }
    };
    if has_failed && is_programs && !debug::HOOK_PAUSES_AT_OOM.load(Relaxed) {
        debug::pause_at_oom();
    }
    if !has_failed && is_programs && matches!(call.op, op::ALLOC | op::MANAGED | op::POOL_ALLOC) {
        halt::after_allocation(&call);
    }
    // Python takes long enough to raise an exception and to exit, so only a native program waits.
    if has_failed && !handshake::HAS_HOOK.load(Relaxed) {
        writer::wait_to_be_read();
    }
}

/// # Safety
/// Only CUPTI calls this, for the callbacks that were enabled.
pub unsafe extern "C" fn on_call(_user: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    if data.is_null() {
        return;
    }
    catch_panic(|| match (domain, FUNCTION_OF.get(id as usize)) {
        // SAFETY: CUPTI's data is valid for the length of the callback, and the id names the
        // function that it describes.
        (CUPTI_CB_DOMAIN_DRIVER_API, Some(function)) => unsafe {
            let data: &CallbackData = &*data.cast();
            uses::on_call(id, || data.ended_call());
            let function = function.load(Relaxed);
            if function != NOT_TRACED {
                handle(function, data);
            }
        },
        (CUPTI_CB_DOMAIN_RESOURCE, _) if id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING => {
            uses::forget_kernels();
            // SAFETY: in this domain `data` is a `CUpti_ResourceData`, which begins with the
            // context and is valid during the callback.
            writer::report_now(
                op::CONTEXT_GONE,
                [unsafe { read_field(data as usize, 0) }, 0, 0, 0],
            );
        }
        _ => {}
    });
}
