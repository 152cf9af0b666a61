//! Receives NVTX ranges from any library, because `NVTX_INJECTION64_PATH` names this one.
//!
//! Only the default domain is followed. The named ones are mostly libraries' own, such as NCCL's.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::ranges;
use super::system::{catch_panic, read_field, try_lock};

const NVTX_ETID_CALLBACKS: u32 = 1;
const NVTX_CB_MODULE_CORE: c_int = 1;
const NVTX_CB_MODULE_CORE2: c_int = 5;
/// Push and pop return this when no tool is there, and so they do now.
const NVTX_NO_PUSH_POP_TRACKING: c_int = -2;
// These are byte offsets in `nvtxEventAttributes_t`.
const MESSAGE_TYPE: usize = 32;
const MESSAGE: usize = 40;
const NVTX_MESSAGE_TYPE_ASCII: c_int = 1;
const NVTX_MESSAGE_TYPE_REGISTERED: c_int = 3;
const DEFAULT_DOMAIN: usize = 0;
/// XLA takes a handle for this domain as a sign of a profiler, and then does more work.
const XLA_DOMAIN: &CStr = c"TSL";

/// `NvtxExportTableCallbacks`, through which a library gives the addresses of its function pointers.
#[repr(C)]
pub struct ExportTable {
    size: usize,
    functions_of: unsafe extern "C" fn(c_int, &mut *const *mut *const (), &mut u32) -> c_int,
}

/// A registered string's handle is the address of its copy here, which is never freed.
static STRINGS: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());
static LAST_ID: AtomicU64 = AtomicU64::new(ranges::OUTERMOST);

/// # Safety
/// `text` must be null, or a C string that outlives the result.
unsafe fn bytes_of<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller guarantees a C string, unless it is null.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// Returns null for a wide string, whose range then has no name.
///
/// # Safety
/// `attributes` must be null, or an `nvtxEventAttributes_t`.
unsafe fn message_of(attributes: usize) -> *const c_char {
    // SAFETY: the caller guarantees the structure, every version of which has both fields.
    match (attributes != 0).then(|| unsafe { read_field(attributes, MESSAGE_TYPE) }) {
        // SAFETY: as above.
        Some(NVTX_MESSAGE_TYPE_ASCII | NVTX_MESSAGE_TYPE_REGISTERED) => unsafe {
            read_field(attributes, MESSAGE)
        },
        _ => std::ptr::null(),
    }
}

/// # Safety
/// `name` must be null or a C string.
#[unsafe(export_name = "gpumem_push_range")]
pub unsafe extern "C" fn push(name: *const c_char) -> c_int {
    // SAFETY: the caller's string outlives this call.
    catch_panic(|| ranges::push(unsafe { bytes_of(name) }));
    NVTX_NO_PUSH_POP_TRACKING
}

#[unsafe(export_name = "gpumem_pop_range")]
pub extern "C" fn pop() -> c_int {
    catch_panic(ranges::pop);
    NVTX_NO_PUSH_POP_TRACKING
}

/// Names the test or the cell that is running. An empty name ends it.
///
/// # Safety
/// `name` must be null or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpumem_set_outermost_range(name: *const c_char) {
    // SAFETY: the caller's string outlives this call.
    catch_panic(|| ranges::start(ranges::OUTERMOST, unsafe { bytes_of(name) }));
}

unsafe extern "C" fn start(name: *const c_char) -> u64 {
    let id = LAST_ID.fetch_add(1, Relaxed) + 1;
    // SAFETY: NVTX's caller passes a C string, which outlives this call.
    catch_panic(|| ranges::start(id, unsafe { bytes_of(name) }));
    id
}

extern "C" fn end(id: u64) {
    if id != ranges::OUTERMOST {
        catch_panic(|| ranges::end(id));
    }
}

unsafe extern "C" fn push_ex(attributes: usize) -> c_int {
    // SAFETY: NVTX's caller passes its attributes, whose string outlives this call.
    unsafe { push(message_of(attributes)) }
}

extern "C" fn push_wide(_name: usize) -> c_int {
    // SAFETY: null is allowed.
    unsafe { push(std::ptr::null()) }
}

unsafe extern "C" fn start_ex(attributes: usize) -> u64 {
    // SAFETY: NVTX's caller passes its attributes, whose string outlives this call.
    unsafe { start(message_of(attributes)) }
}

unsafe extern "C" fn domain_push(domain: usize, attributes: usize) -> c_int {
    if domain == DEFAULT_DOMAIN {
        // SAFETY: NVTX's caller passes its attributes.
        unsafe { push_ex(attributes) }
    } else {
        NVTX_NO_PUSH_POP_TRACKING
    }
}

extern "C" fn domain_pop(domain: usize) -> c_int {
    if domain == DEFAULT_DOMAIN { pop() } else { NVTX_NO_PUSH_POP_TRACKING }
}

unsafe extern "C" fn domain_start(domain: usize, attributes: usize) -> u64 {
    // SAFETY: NVTX's caller passes its attributes.
    if domain == DEFAULT_DOMAIN { unsafe { start_ex(attributes) } } else { ranges::OUTERMOST }
}

extern "C" fn domain_end(_domain: usize, id: u64) {
    end(id);
}

unsafe extern "C" fn register(domain: usize, text: *const c_char) -> *const c_char {
    // SAFETY: NVTX's caller passes a C string, which outlives this call.
    let text = CString::new(unsafe { bytes_of(text) }).ok().filter(|_| domain == DEFAULT_DOMAIN);
    let Some((text, mut all)) = text.zip(try_lock(&STRINGS)) else { return c"".as_ptr() };
    let handle = all.get(&text).unwrap_or(&text).as_ptr();
    all.insert(text);
    handle
}

/// Without a handle of its own, a named domain would look like the default one.
unsafe extern "C" fn create_domain(name: *const c_char) -> *const c_char {
    // SAFETY: NVTX's caller passes a C string, which outlives this call.
    let is_xlas = unsafe { bytes_of(name) } == XLA_DOMAIN.to_bytes();
    if is_xlas || name.is_null() { std::ptr::null() } else { c"domain".as_ptr() }
}

/// Each library that has NVTX calls this before its first range. Returns whether it succeeded.
///
/// # Safety
/// `get_table` must be that library's `nvtxGetExportTable`.
#[unsafe(no_mangle)]
#[allow(non_snake_case)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(
    get_table: unsafe extern "C" fn(u32) -> Option<&'static ExportTable>,
) -> c_int {
    // The numbers are those of `NvtxCallbackIdCore` and `NvtxCallbackIdCore2`.
    let core = [
        (4, start_ex as *const ()),
        (5, start as *const ()),
        (7, end as *const ()),
        (8, push_ex as *const ()),
        (9, push as *const ()),
        (10, push_wide as *const ()),
        (11, pop as *const ()),
    ];
    let of_domains = [
        (2, domain_start as *const ()),
        (3, domain_end as *const ()),
        (4, domain_push as *const ()),
        (5, domain_pop as *const ()),
        (10, register as *const ()),
        (12, create_domain as *const ()),
    ];
    // SAFETY: the caller guarantees the function. Each table lists the addresses of `count` function
    // pointers, and each of ours has the signature that nvToolsExt.h gives its number.
    unsafe {
        let Some(table) = get_table(NVTX_ETID_CALLBACKS) else { return 0 };
        for (module, ours) in
            [(NVTX_CB_MODULE_CORE, &core[..]), (NVTX_CB_MODULE_CORE2, &of_domains)]
        {
            let (mut slots, mut count) = (std::ptr::null(), 0);
            if (table.functions_of)(module, &mut slots, &mut count) == 0 {
                return 0;
            }
            for &(id, function) in ours.iter().filter(|(id, _)| *id < count as usize) {
                if let Some(slot) = (*slots.add(id)).as_mut() {
                    *slot = function;
                }
            }
        }
    }
    1
}
