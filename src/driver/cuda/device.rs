//! Executes each `Call` with the real CUDA driver. This runs only in the worker process, on its one
//! thread.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::zeroed;
use std::ptr::{null, null_mut};

use cudarc::driver::sys;
use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    CU_DEVICE_ATTRIBUTE_INTEGRATED, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
};
use cudarc::driver::sys::CUgraphMem_attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT;
use cudarc::driver::sys::CUmemPool_attribute::{
    CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
    CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
};
use gpumem_core::model::{Address, Bytes, Extent};
use memmap2::MmapMut;

use super::api::{CudaLibrary, cu, raw};
use crate::{Call, DriverError, FIRST_WITH_POOL_LIMITS, Handle, Result};

/// The worker is started with only its own GPU visible.
const DEVICE: c_int = 0;
/// `CUDA_ERROR_NOT_READY`.
const NOT_READY: u32 = 600;
/// The smallest page size of any host, so that stepping by it touches every page.
const HOST_PAGE: usize = 4096;
// The tables are preallocated for most experiments, because growing one needs virtual address
// space, and an experiment may have left none.
const EXPECTED_GRAPHS: usize = 64;
const EXPECTED_HOST_BUFFERS: usize = 256;
const PINNED: sys::CUmemAllocationType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
const LOCATION: sys::CUmemLocation =
    sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: DEVICE };

/// The PTX of a kernel that spins for the given nanoseconds. The driver compiles it, so no toolkit
/// is needed.
const SPIN_PTX: &CStr = c".version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 nanoseconds) {
    .reg .u64 %now, %end;
    .reg .pred %early;
    ld.param.u64 %end, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %end;
    @%early bra again;
    ret;
}";

/// A CUDA handle, device address or size. All are pointer-sized integers on the 64-bit hosts that
/// CUDA supports.
type Word = u64;

/// The driver's handles for one CUDA graph: its `CUgraph` and its `CUgraphExec`.
struct GraphHandles {
    graph: Word,
    /// The executable graph, which is instantiated at the first launch.
    instance: Option<Word>,
}

/// Executes `Call`s on a real GPU inside the worker process, and owns the graphs and host buffers
/// that they create.
pub struct CallExecutor {
    pub api: CudaLibrary,
    /// The spin kernel, once it has been loaded.
    spin: Option<Word>,
    graphs: HashMap<Address, GraphHandles>,
    host: HashMap<Address, MmapMut>,
}

impl CallExecutor {
    pub fn new(api: CudaLibrary) -> Self {
        Self {
            api,
            spin: None,
            graphs: HashMap::with_capacity(EXPECTED_GRAPHS),
            host: HashMap::with_capacity(EXPECTED_HOST_BUFFERS),
        }
    }

    /// Returns 1 if the GPU is integrated and has no memory of its own. This needs `cuInit`, but no
    /// context.
    pub fn is_integrated(&self) -> Result<u64> {
        self.attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)
    }

    fn attribute(&self, attribute: sys::CUdevice_attribute) -> Result<u64> {
        let mut value = 0;
        // SAFETY: the signature matches cuda.h, and `value` is a local that outlives the call.
        unsafe {
            cu!(self.api, cuDeviceGetAttribute(
                &mut value => *mut c_int, attribute as u32 => u32, DEVICE => c_int
            ))?;
        }
        Ok(value as u64)
    }

    pub fn call(&mut self, call: Call) -> Result<u64> {
        let api = &self.api;
        // What the call returns, which stays 0 if it returns nothing.
        let mut out: Word = 0;
        let mut unwanted: Word = 0;
        // SAFETY: each signature matches cuda.h, and output pointers are to locals that outlive the
        // call. The sandbox passes only handles and addresses that this process returned and that
        // it has not released, and keeps copies and touches inside their buffers.
        unsafe {
            match call {
                Call::Init => cu!(api, cuInit(0 => u32))?,
                Call::Context => {
                    let mut context = 0;
                    cu!(api, cuDevicePrimaryCtxRetain(&mut context => *mut Word, DEVICE => c_int))?;
                    cu!(api, cuCtxSetCurrent(context => Word))?;
                }
                Call::FreeMemory => {
                    cu!(api, cuMemGetInfo_v2(&mut out => *mut Word, &mut unwanted => *mut Word))?;
                }
                Call::TotalMemory => {
                    cu!(api, cuMemGetInfo_v2(&mut unwanted => *mut Word, &mut out => *mut Word))?;
                }
                Call::ComputeCapability => {
                    out = self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
                        + self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
                }
                Call::Multiprocessors => {
                    out = self.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
                }
                Call::Alloc(size) => {
                    cu!(api, cuMemAlloc_v2(&mut out => *mut Word, size.0 => Word))?
                }
                Call::Free(address) => cu!(api, cuMemFree_v2(address.0 => Word))?,

                Call::DefaultPool => {
                    cu!(api, cuDeviceGetMemPool(&mut out => *mut Word, DEVICE => c_int))?;
                }
                Call::PoolCreate(max) => {
                    let properties = self.pool_properties(max)?;
                    cu!(api, cuMemPoolCreate(
                        &mut out => *mut Word, &properties => *const sys::CUmemPoolProps
                    ))?;
                }
                Call::PoolKeep { pool, threshold } => {
                    let attribute = CU_MEMPOOL_ATTR_RELEASE_THRESHOLD as u32;
                    cu!(api, cuMemPoolSetAttribute(
                        pool.0 => Word, attribute => u32, &threshold.0 => *const Word
                    ))?;
                }
                Call::PoolAlloc { pool, size, stream } => {
                    cu!(api, cuMemAllocFromPoolAsync(
                        &mut out => *mut Word, size.0 => Word, pool.0 => Word, stream.0 => Word
                    ))?;
                }
                Call::PoolFree { address, stream } => {
                    cu!(api, cuMemFreeAsync(address.0 => Word, stream.0 => Word))?;
                }
                Call::PoolTrim { pool, keep } => {
                    cu!(api, cuMemPoolTrimTo(pool.0 => Word, keep.0 => Word))?;
                }
                Call::PoolDestroy(pool) => cu!(api, cuMemPoolDestroy(pool.0 => Word))?,
                Call::PoolCommitted(pool) => {
                    out = self.pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?;
                }
                Call::PoolUsed(pool) => {
                    out = self.pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?;
                }

                Call::StreamCreate => {
                    let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
                    cu!(api, cuStreamCreate(&mut out => *mut Word, flags => u32))?;
                }
                Call::StreamDestroy(stream) => cu!(api, cuStreamDestroy_v2(stream.0 => Word))?,
                Call::Busy { stream, duration } => self.spin(stream, duration.as_nanos() as u64)?,
                Call::StreamSync(stream) => cu!(api, cuStreamSynchronize(stream.0 => Word))?,
                Call::Sync => cu!(api, cuCtxSynchronize())?,
                Call::EventRecord(stream) => out = self.record_event(stream)?.0,
                Call::EventDone { event, wait } => out = self.event_done(event, wait)?.into(),

                Call::GraphCreate { size, max } => out = self.create_graph(size, max)?,
                Call::GraphLaunch { graph, stream } => self.launch(graph, stream)?,
                Call::GraphDestroy(address) => self.destroy_graph(address)?,
                Call::GraphTrim => cu!(api, cuDeviceGraphMemTrim(DEVICE => c_int))?,
                Call::GraphCommitted => {
                    let attribute = CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT as u32;
                    cu!(api, cuDeviceGetGraphMemAttribute(
                        DEVICE => c_int, attribute => u32, &mut out => *mut Word
                    ))?;
                }

                Call::Reserve(size) => {
                    // No alignment, no wanted address and no flags.
                    cu!(api, cuMemAddressReserve(
                        &mut out => *mut Word, size.0 => Word, 0 => Word, 0 => Word, 0 => Word
                    ))?;
                }
                Call::Unreserve(extent) => {
                    cu!(api, cuMemAddressFree(extent.start.0 => Word, extent.size.0 => Word))?;
                }
                Call::Map(extent) => self.map(extent)?,
                Call::Unmap(extent) => {
                    cu!(api, cuMemUnmap(extent.start.0 => Word, extent.size.0 => Word))?;
                }

                Call::HostAlloc(size) => out = self.allocate_host(size)?,
                Call::HostFree(address) => {
                    // Dropping the `MmapMut` unmaps the buffer.
                    self.host.remove(&address).ok_or(DriverError::INVALID_VALUE)?;
                }
                Call::Touch(extent) => {
                    for page in (extent.start.0..extent.end().0).step_by(HOST_PAGE) {
                        (page as *mut u8).write_volatile(1);
                    }
                }
                Call::PinnedAlloc(size) => {
                    cu!(api, cuMemHostAlloc(&mut out => *mut Word, size.0 => Word, 0 => u32))?;
                }
                Call::PinnedFree(address) => cu!(api, cuMemFreeHost(address.0 => Word))?,
                Call::Pin(extent) => {
                    cu!(api, cuMemHostRegister_v2(
                        extent.start.0 => Word, extent.size.0 => Word, 0 => u32
                    ))?;
                }
                Call::Unpin(address) => cu!(api, cuMemHostUnregister(address.0 => Word))?,
                Call::ManagedAlloc(size) => {
                    let flags = sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32;
                    cu!(api, cuMemAllocManaged(
                        &mut out => *mut Word, size.0 => Word, flags => u32
                    ))?;
                }
                Call::Copy { to, from, size } => {
                    cu!(api, cuMemcpy(to.0 => Word, from.0 => Word, size.0 => Word))?;
                    // A copy to the device can return before it ends. Polling an event times it
                    // without a synchronise, which would release pools' memory.
                    let event = self.record_event(Handle::default())?;
                    while !self.event_done(event, false)? {
                        std::hint::spin_loop();
                    }
                }
            }
        }
        Ok(out)
    }

    fn pool_attribute(&self, pool: Handle, attribute: sys::CUmemPool_attribute) -> Result<u64> {
        let mut figure = 0;
        // SAFETY: the signature matches cuda.h, and the sandbox passes only live pools. `figure`
        // outlives the call, and no attribute is wider than its 64 bits.
        unsafe {
            cu!(self.api, cuMemPoolGetAttribute(
                pool.0 => Word, attribute as u32 => u32, &mut figure => *mut Word
            ))?;
        }
        Ok(figure)
    }

    fn record_event(&self, stream: Handle) -> Result<Handle> {
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        let mut event = 0;
        // SAFETY: the signatures match cuda.h, the sandbox passes only live streams, and `event` is
        // a local that outlives the calls.
        unsafe {
            cu!(self.api, cuEventCreate(&mut event => *mut Word, flags => u32))?;
            if let Err(error) = cu!(self.api, cuEventRecord(event => Word, stream.0 => Word)) {
                let _ = cu!(self.api, cuEventDestroy_v2(event => Word));
                return Err(error);
            }
        }
        Ok(Handle(event))
    }

    /// Returns whether the event has completed, after waiting for it if `wait` is set. It is
    /// destroyed unless it is still pending.
    fn event_done(&self, event: Handle, wait: bool) -> Result<bool> {
        let api = &self.api;
        // SAFETY: the signatures match cuda.h, and callers never pass an event again once it has
        // completed and been destroyed here.
        unsafe {
            let code = if wait {
                raw!(api, cuEventSynchronize(event.0 => Word))?
            } else {
                raw!(api, cuEventQuery(event.0 => Word))?
            };
            if code == NOT_READY {
                return Ok(false);
            }
            let destroyed = cu!(api, cuEventDestroy_v2(event.0 => Word));
            api.check(code)?;
            destroyed?;
        }
        Ok(true)
    }

    fn pool_properties(&self, max: Bytes) -> Result<sys::CUmemPoolProps> {
        if !max.is_zero() && self.api.version < FIRST_WITH_POOL_LIMITS {
            let problem = "`max=` needs a driver for CUDA 12.2 or later";
            return Err(DriverError::Unsupported(problem.into()));
        }
        // SAFETY: zero is a valid value of every field, the enums included.
        let zeroed: sys::CUmemPoolProps = unsafe { zeroed() };
        let size = max.0 as usize;
        Ok(sys::CUmemPoolProps { allocType: PINNED, location: LOCATION, maxSize: size, ..zeroed })
    }

    fn allocate_host(&mut self, size: Bytes) -> Result<u64> {
        if size.is_zero() {
            return Err(DriverError::INVALID_VALUE);
        }
        let memory = MmapMut::map_anon(size.0 as usize).map_err(|_| DriverError::OUT_OF_MEMORY)?;
        let address = memory.as_ptr() as u64;
        self.host.insert(Address(address), memory);
        Ok(address)
    }

    fn spin(&mut self, stream: Handle, mut nanoseconds: u64) -> Result<()> {
        let api = &self.api;
        let mut kernel = self.spin.unwrap_or(0);
        let mut arguments = [(&raw mut nanoseconds).cast::<c_void>()];
        // SAFETY: the declarations match cuda.h, the strings end in NUL, and the kernel takes one
        // u64.
        unsafe {
            if self.spin.is_none() {
                let mut module = 0;
                cu!(api, cuModuleLoadData(
                    &mut module => *mut Word, SPIN_PTX.as_ptr() => *const c_char
                ))?;
                cu!(api, cuModuleGetFunction(
                    &mut kernel => *mut Word, module => Word, c"spin".as_ptr() => *const c_char
                ))?;
                self.spin = Some(kernel);
            }
            cu!(api, cuLaunchKernel(
                kernel => Word,
                1 => u32, 1 => u32, 1 => u32, // One block,
                1 => u32, 1 => u32, 1 => u32, // of one thread,
                0 => u32,                     // with no shared memory.
                stream.0 => Word,
                arguments.as_mut_ptr() => *mut *mut c_void,
                null_mut() => *mut *mut c_void
            ))
        }
    }

    fn create_graph(&mut self, size: Bytes, max: Bytes) -> Result<u64> {
        let api = &self.api;
        let mut parameters = sys::CUDA_MEM_ALLOC_NODE_PARAMS {
            poolProps: self.pool_properties(max)?,
            accessDescs: null(),
            accessDescCount: 0,
            bytesize: size.0 as usize,
            dptr: 0,
        };
        let mut graph = 0;
        let mut allocation = 0;
        let mut free = 0;
        // SAFETY: the declarations match cuda.h, and every pointer is to a live local, or null
        // with a count of 0.
        unsafe {
            cu!(api, cuGraphCreate(&mut graph => *mut Word, 0 => u32))?;
            let mut built = cu!(api, cuGraphAddMemAllocNode(
                &mut allocation => *mut Word, graph => Word,
                null() => *const Word, 0 => Word, // It depends on nothing.
                &mut parameters => *mut sys::CUDA_MEM_ALLOC_NODE_PARAMS
            ));
            if built.is_ok() {
                built = cu!(api, cuGraphAddMemFreeNode(
                    &mut free => *mut Word, graph => Word,
                    &allocation => *const Word, 1 => Word, // It depends on the allocation.
                    parameters.dptr => Word
                ));
            }
            if let Err(error) = built {
                let _ = cu!(api, cuGraphDestroy(graph => Word));
                return Err(error);
            }
        }
        self.graphs.insert(Address(parameters.dptr), GraphHandles { graph, instance: None });
        Ok(parameters.dptr)
    }

    fn destroy_graph(&mut self, address: Address) -> Result<()> {
        let GraphHandles { graph, instance } =
            self.graphs.remove(&address).ok_or(DriverError::INVALID_VALUE)?;
        // SAFETY: the signatures match cuda.h. Both handles stay valid while they are in `graphs`,
        // from which they were just removed.
        unsafe {
            let destroy = |instance| cu!(self.api, cuGraphExecDestroy(instance => Word));
            let instance_result = instance.map_or(Ok(()), destroy);
            // The graph is destroyed even if destroying its instance failed, since nothing could
            // reach it later.
            let graph_result = cu!(self.api, cuGraphDestroy(graph => Word));
            instance_result.and(graph_result)
        }
    }

    fn launch(&mut self, address: Address, stream: Handle) -> Result<()> {
        let api = &self.api;
        let graph = self.graphs.get_mut(&address).ok_or(DriverError::INVALID_VALUE)?;
        let mut instance = graph.instance.unwrap_or(0);
        // SAFETY: the declarations match cuda.h, and the graph is alive while it is in the table.
        unsafe {
            if graph.instance.is_none() {
                cu!(api, cuGraphInstantiateWithFlags(
                    &mut instance => *mut Word, graph.graph => Word, 0 => Word
                ))?;
                graph.instance = Some(instance);
            }
            cu!(api, cuGraphLaunch(instance => Word, stream.0 => Word))
        }
    }

    /// Creates physical memory and maps it at `extent`. Its handle is released at once, so that
    /// unmapping alone frees the memory.
    fn map(&self, extent: Extent) -> Result<()> {
        let api = &self.api;
        let start = extent.start.0;
        let size = extent.size.0;
        let mut memory = 0;
        let access = sys::CUmemAccessDesc {
            location: LOCATION,
            flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        // SAFETY: zero is a valid value of every field, the declarations match cuda.h, and
        // pointers are to live locals.
        unsafe {
            let properties =
                sys::CUmemAllocationProp { type_: PINNED, location: LOCATION, ..zeroed() };
            cu!(api, cuMemCreate(
                &mut memory => *mut Word, size => Word,
                &properties => *const sys::CUmemAllocationProp, 0 => Word
            ))?;
            let mut mapped = cu!(api, cuMemMap(
                start => Word, size => Word, 0 => Word, memory => Word, 0 => Word
            ));
            if mapped.is_ok() {
                mapped = cu!(api, cuMemSetAccess(
                    start => Word, size => Word, &access => *const sys::CUmemAccessDesc, 1 => Word
                ));
                if mapped.is_err() {
                    let _ = cu!(api, cuMemUnmap(start => Word, size => Word));
                }
            }
            // The handle is released after a failure too, or the memory would leak. The first error
            // is returned.
            let released = cu!(api, cuMemRelease(memory => Word));
            mapped.and(released)
        }
    }
}
