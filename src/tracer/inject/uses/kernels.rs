//! Asks the driver once for the sizes of each kernel's parameters, and for its local memory.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_protocol::record::{RawCall, op};

use crate::definitions::InlineText;
use crate::keys::mix;
use crate::system::{WORD, find_symbol, now};
use crate::{callback, device, writer};

const CUDA_SUCCESS: u32 = 0;
/// The driver gives this for an index beyond a kernel's last parameter.
const CUDA_ERROR_INVALID_VALUE: u32 = 1;
const CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: c_int = 3;
const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: c_int = 16;
const CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: c_int = 39;
/// A context starts with this many bytes of stack for each thread, so less costs nothing more.
const DEFAULT_STACK: u64 = 1024;

/// The signature of `cuFuncGetParamInfo` and `cuKernelGetParamInfo`.
type GetParamInfo = unsafe extern "C" fn(usize, usize, &mut usize, &mut usize) -> u32;
/// This fits `cuKernelGetAttribute`, and `cuFuncGetAttribute`, which ignores the device.
type GetAttribute = unsafe extern "C" fn(&mut c_int, c_int, usize, c_int) -> u32;
/// The signature of `cuDeviceGetAttribute`.
type GetDeviceAttribute = unsafe extern "C" fn(&mut c_int, c_int, c_int) -> u32;

/// The driver's queries. A launch takes a `CUfunction` or a `CUkernel`, and each has its own pair.
struct DriverQueries {
    of_handle: [(Option<GetParamInfo>, Option<GetAttribute>); 2],
    of_device: Option<GetDeviceAttribute>,
}

static DRIVER: OnceLock<DriverQueries> = OnceLock::new();
/// This counts the times that kernels were unloaded. A stale layout would make a launch's
/// arguments be read out of bounds.
static UNLOADS: AtomicU64 = AtomicU64::new(0);

/// Where a kernel's parameters can hold an address.
pub struct KernelLayout {
    /// This has the index and the size of each parameter of a word or more. It is `None` if the
    /// driver does not tell, as before CUDA 12.4.
    pub parameters: Option<Vec<(usize, usize)>>,
    pub is_nccl: bool,
}

/// Hashes a handle with one multiplication, since each launch looks one up.
#[derive(Default)]
struct HandleHasher(u64);

impl Hasher for HandleHasher {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |key, &byte| mix(key, byte.into()));
    }

    fn write_usize(&mut self, handle: usize) {
        self.0 = mix(self.0, handle as u64);
    }
}

/// The layouts that one thread has learnt, and the value of `UNLOADS` for which they hold.
type LayoutCache = (u64, HashMap<usize, KernelLayout, BuildHasherDefault<HandleHasher>>);

thread_local! {
    static LAYOUTS: RefCell<LayoutCache> = RefCell::default();
}

/// # Safety
/// `driver` must be libcuda, from `dlopen`, and must stay loaded.
pub unsafe fn prepare(driver: *mut c_void) {
    // SAFETY: the types are those of cuda.h.
    DRIVER.get_or_init(|| unsafe {
        let pair = |info, attribute| (find_symbol(driver, info), find_symbol(driver, attribute));
        DriverQueries {
            of_handle: [
                pair(c"cuFuncGetParamInfo", c"cuFuncGetAttribute"),
                pair(c"cuKernelGetParamInfo", c"cuKernelGetAttribute"),
            ],
            of_device: find_symbol(driver, c"cuDeviceGetAttribute"),
        }
    });
}

pub fn forget_all() {
    UNLOADS.fetch_add(1, Relaxed);
}

/// A kernel as a call names it.
#[derive(Clone, Copy)]
pub struct Kernel {
    pub handle: usize,
    /// This is CUPTI's name for it, or null.
    pub name: *const c_char,
    /// This is the call's context with CUPTI's id for it.
    pub context: (*mut c_void, u32),
}

impl Kernel {
    /// Returns `None` if `query` is for the other kind of handle, or if host memory has run out.
    unsafe fn parameters(self, query: GetParamInfo) -> Option<Vec<(usize, usize)>> {
        let mut found = Vec::new();
        let (mut offset, mut size) = (0, 0);
        for index in 0.. {
            // SAFETY: the driver has just accepted the handle, and rejects one of the other kind.
            match unsafe { query(self.handle, index, &mut offset, &mut size) } {
                CUDA_SUCCESS if size < WORD => {}
                CUDA_SUCCESS => {
                    found.try_reserve(1).ok()?;
                    found.push((index, size));
                }
                CUDA_ERROR_INVALID_VALUE => break,
                _ => return None,
            }
        }
        Some(found)
    }

    unsafe fn report_local_memory(self, driver: &DriverQueries, name: &[u8]) -> Option<()> {
        // SAFETY: the callback that gave this context is still running.
        let ordinal = unsafe { device::of_context(self.context.0, self.context.1) };
        let device = ordinal.into();
        // SAFETY: each query writes one integer, and rejects a handle of the other kind.
        let (per_thread, threads) = unsafe {
            let mut queries = driver.of_handle.iter().filter_map(|(_, query)| *query);
            let per_thread = queries.find_map(|query| {
                let mut size = 0;
                let result =
                    query(&mut size, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, self.handle, device);
                (result == CUDA_SUCCESS).then_some(size as u64)
            });
            let per_thread = per_thread.filter(|&size| size > DEFAULT_STACK)?;
            let of_device = |attribute| {
                let mut value = 0;
                (driver.of_device?(&mut value, attribute, device) == CUDA_SUCCESS)
                    .then_some(value as u64)
            };
            let each = of_device(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?;
            (per_thread, each * of_device(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?)
        };
        let key = mix(self.handle as u64, UNLOADS.load(Relaxed));
        InlineText::of(name).define(op::NAME, key, 0);
        writer::report(&RawCall {
            time: now(),
            op: op::LOCAL_MEMORY,
            device: ordinal,
            arguments: [per_thread, threads, key, 0],
            stack: callback::own_stack(),
            ..RawCall::default()
        });
        Some(())
    }

    #[cold]
    unsafe fn learn(self) -> KernelLayout {
        // SAFETY: the caller guarantees the handle and the name.
        unsafe {
            let name = if self.name.is_null() { c"" } else { CStr::from_ptr(self.name) }.to_bytes();
            let parameters = DRIVER.get().and_then(|driver| {
                self.report_local_memory(driver, name);
                // Either query may say that a handle of the other kind has no parameters.
                let queries = driver.of_handle.iter().filter_map(|(query, _)| *query);
                let mut answers = queries.filter_map(|query| self.parameters(query));
                let first = answers.next()?;
                Some(if first.is_empty() { answers.next().unwrap_or(first) } else { first })
            });
            KernelLayout { parameters, is_nccl: name.windows(4).any(|part| part == b"nccl") }
        }
    }

    /// Passes the kernel's layout to `read`. Returns `None` if the thread is ending, or if host
    /// memory has run out.
    ///
    /// # Safety
    /// The driver must have just been given this handle in a call that was valid, and `name` must
    /// be null or a C string.
    pub unsafe fn with_layout<T>(self, read: impl FnOnce(&KernelLayout) -> Option<T>) -> Option<T> {
        let with_cache = |cache: &RefCell<LayoutCache>| {
            let (unloads, layouts) = &mut *cache.try_borrow_mut().ok()?;
            let current = UNLOADS.load(Relaxed);
            if std::mem::replace(unloads, current) != current {
                layouts.clear();
            }
            if let Some(layout) = layouts.get(&self.handle) {
                return read(layout);
            }
            layouts.try_reserve(1).ok()?;
            // SAFETY: the caller guarantees the handle and the name.
            read(layouts.entry(self.handle).or_insert_with(|| unsafe { self.learn() }))
        };
        LAYOUTS.try_with(with_cache).ok()?
    }
}
