//! Finds CUPTI and subscribes. Callback ids are looked up by name, so no version's numbers are
//! built in.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use gpumem_protocol::environment::{CUPTI_NAMES, CUPTI_OFF};
use gpumem_protocol::functions;
use gpumem_protocol::record::op;
use gpumem_protocol::simulated::NODE_VARIABLE;

use super::callback::{
    CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RESOURCE,
    CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
};
use super::entry_trap::EntryTrap;
use super::handshake::hello;
use super::system::{catch_panic, dlopen, find_symbol};
use super::{callback, device, settings, uses};

const CUPTI_SUCCESS: u32 = 0;
const CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED: u32 = 39;
const DISABLED: u32 = 0;
const ENABLED: u32 = 1;
const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;
/// Python's `site-packages/` and `dist-packages/` both end with this.
const PACKAGES: &str = "-packages/";
const IN_WHEELS: [&str; 2] =
    ["nvidia/cu13/lib/libcupti.so.13", "nvidia/cuda_cupti/lib/libcupti.so.12"];

/// The signature of a `CUpti_CallbackFunc`.
type CallbackFunc = unsafe extern "C" fn(*mut c_void, u32, u32, *const c_void);
/// The signature of `cuptiSubscribe`.
type Subscribe = unsafe extern "C" fn(&mut usize, CallbackFunc, *mut c_void) -> u32;
/// The signature of `cuptiEnableCallback`.
type EnableCallback = unsafe extern "C" fn(u32, usize, u32, u32) -> u32;
/// The signature of `cuptiEnableAllDomains`.
type EnableAllDomains = unsafe extern "C" fn(u32, usize) -> u32;
/// The signature of `cuptiGetCallbackName`.
type GetCallbackName = unsafe extern "C" fn(u32, u32, *mut *const c_char) -> u32;
/// The signature of `cuptiUnsubscribe`.
type Unsubscribe = unsafe extern "C" fn(usize) -> u32;
/// A signature that fits both `cuptiSubscribe`, which ignores the last argument, and
/// `cuptiSubscribe_v2`.
type AnySubscribe = unsafe extern "C" fn(usize, usize, usize, usize) -> u32;

/// This library's CUPTI subscriber handle, with the functions that change or end the subscription.
struct Subscription {
    subscriber: usize,
    enable: EnableCallback,
    enable_all: Option<EnableAllDomains>,
    unsubscribe: Option<Unsubscribe>,
}

static SUBSCRIPTION: Mutex<Option<Subscription>> = Mutex::new(None);
static IGNORES_LAUNCHES: AtomicBool = AtomicBool::new(false);
/// There are two forms of `cuptiSubscribe`, in each of the two major versions that a process can
/// have loaded.
static TRAPS: [OnceLock<EntryTrap>; 4] = [const { OnceLock::new() }; 4];
const HANDLERS: [AnySubscribe; 4] = [
    yield_subscription::<0>,
    yield_subscription::<1>,
    yield_subscription::<2>,
    yield_subscription::<3>,
];

fn subscription() -> MutexGuard<'static, Option<Subscription>> {
    SUBSCRIPTION.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns the folder of Python packages that holds the file on a line of /proc/self/maps.
fn packages_folder(line: &str) -> Option<&str> {
    let start = line.find('/')?;
    let end = line.find(PACKAGES)? + PACKAGES.len();
    line.get(start..end)
}

/// Lists paths with their flags for `dlopen`: a copy that is loaded already, then the wheels beside
/// the program's own libraries, then what the supervisor found, then the library path.
fn candidates(found: &str) -> Vec<(String, c_int)> {
    // NVIDIA's own CUPTI cannot work on the simulated driver.
    if std::env::var_os(NODE_VARIABLE).is_some() {
        return vec![(found.to_owned(), RTLD_LAZY)];
    }
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let mut folders: Vec<_> = maps.lines().filter_map(packages_folder).collect();
    folders.dedup();

    let mut candidates = Vec::new();
    for name in CUPTI_NAMES {
        candidates.push((name.to_owned(), RTLD_LAZY | RTLD_NOLOAD));
    }
    for folder in folders {
        for library in IN_WHEELS {
            candidates.push((format!("{folder}{library}"), RTLD_LAZY));
        }
    }
    for path in found.split(':').filter(|path| !path.is_empty()) {
        candidates.push((path.to_owned(), RTLD_LAZY));
    }
    for name in CUPTI_NAMES {
        candidates.push((name.to_owned(), RTLD_LAZY));
    }
    candidates
}

/// Returns the name of the driver function that a callback id stands for.
fn function_name(name_of: GetCallbackName, id: u32) -> Option<&'static str> {
    let mut name = std::ptr::null();
    // SAFETY: CUPTI returns an error for an id that it does not know, and its names are static C
    // strings.
    let name = unsafe {
        if name_of(CUPTI_CB_DOMAIN_DRIVER_API, id, &mut name) != CUPTI_SUCCESS || name.is_null() {
            return None;
        }
        CStr::from_ptr(name)
    };
    name.to_str().ok()
}

/// Returns the result of `cuptiSubscribe`, or `None` if the path is not a CUPTI library.
fn subscribe_with(path: String, flags: c_int) -> Option<u32> {
    let path = CString::new(path).ok()?;
    // SAFETY: the path ends in NUL, the types are those of cupti_callbacks.h and cupti_activity.h,
    // and the library is never closed.
    unsafe {
        let library = dlopen(path.as_ptr(), flags);
        if library.is_null() {
            return None;
        }
        let subscribe: Subscribe = find_symbol(library, c"cuptiSubscribe")?;
        let enable: EnableCallback = find_symbol(library, c"cuptiEnableCallback")?;
        let name_of: GetCallbackName = find_symbol(library, c"cuptiGetCallbackName")?;
        let mut subscriber = 0;
        let result = subscribe(&mut subscriber, callback::on_call, std::ptr::null_mut());
        if result != CUPTI_SUCCESS {
            return Some(result);
        }
        if let Some(device_of) = find_symbol(library, c"cuptiGetDeviceId") {
            device::DEVICE_OF.get_or_init(|| device_of);
        }
        let unsubscribe = find_symbol(library, c"cuptiUnsubscribe");
        let enable_all = find_symbol(library, c"cuptiEnableAllDomains");
        *subscription() = Some(Subscription { subscriber, enable, enable_all, unsubscribe });
        enable(
            ENABLED,
            subscriber,
            CUPTI_CB_DOMAIN_RESOURCE,
            CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
        );
        // A subscriber hears nothing until it enables a callback, and the others cost nothing.
        for (id, slot) in (0..).zip(&callback::FUNCTION_OF) {
            let Some(name) = function_name(name_of, id) else { continue };
            let function = functions::find(name);
            function.inspect(|&function| slot.store(function as u16, Ordering::Relaxed));
            if uses::register(id, name) || function.is_some() {
                enable(ENABLED, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
            }
        }
        trap_other_subscribers(library);
    }
    if IGNORES_LAUNCHES.load(Ordering::Relaxed) {
        ignore_launches();
    }
    Some(CUPTI_SUCCESS)
}

/// Returns the status that `op::HELLO` reports. A CUPTI that is too new for the driver fails, and
/// the next is tried.
pub fn subscribe() -> u64 {
    let found = settings::current().map_or("", |it| &it.cupti);
    if found == CUPTI_OFF {
        return op::SLOT_LEFT_FREE;
    }
    let mut status = op::NO_CUPTI;
    for (path, flags) in candidates(found) {
        let Some(result) = subscribe_with(path, flags) else { continue };
        status = result.into();
        if result == CUPTI_SUCCESS || result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED {
            break;
        }
    }
    status
}

/// CUPTI takes one subscriber, and the program's own profiler comes first. Profilers start in many
/// ways, some wholly in C++, but each ends in one of these calls.
///
/// # Safety
/// `ours` must be a CUPTI from `dlopen`.
unsafe fn trap_other_subscribers(ours: *mut c_void) {
    let names = CUPTI_NAMES.into_iter().filter_map(|name| CString::new(name).ok());
    // SAFETY: the names end in NUL, the handlers have the functions' signature, and the libraries
    // are never closed. Our subscription has just succeeded, so no profiler has begun.
    unsafe {
        let loaded = names.map(|name| dlopen(name.as_ptr(), RTLD_LAZY | RTLD_NOLOAD));
        let others = loaded.filter(|&library| !library.is_null() && library != ours);
        let functions = [ours].into_iter().chain(others).flat_map(|library| {
            [c"cuptiSubscribe", c"cuptiSubscribe_v2"].map(|name| find_symbol(library, name))
        });
        // In a dry run, two libraries give the same function.
        let functions: BTreeSet<usize> = functions.flatten().collect();
        let traps = functions.into_iter().filter_map(|function| EntryTrap::at(function));
        for ((place, handler), trap) in TRAPS.iter().zip(HANDLERS).zip(traps) {
            place.get_or_init(|| trap).set(handler as usize);
        }
    }
}

/// Leaves the slot to the caller for good, since a profiler keeps it after it stops.
unsafe extern "C" fn yield_subscription<const TRAP: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
) -> u32 {
    catch_panic(|| _ = unsubscribe().then(|| hello(op::SLOT_GIVEN_UP)));
    // SAFETY: the trap was stored before it was set, and the function is whole again.
    unsafe { std::mem::transmute::<usize, AnySubscribe>(TRAPS[TRAP].wait().function)(a, b, c, d) }
}

/// Leaves CUPTI as it was found. Returns whether that ended a subscription.
pub fn unsubscribe() -> bool {
    let mut held = subscription();
    let Some(Subscription { subscriber, enable_all, unsubscribe, .. }) = held.take() else {
        return false;
    };
    // SAFETY: another thread that subscribes meanwhile waits in its handler for the lock. The
    // subscriber is the one that CUPTI gave us, and has not been ended yet.
    unsafe {
        TRAPS.iter().filter_map(OnceLock::get).for_each(|trap| trap.remove());
        // A callback that is left enabled slows its call even after the subscription has ended.
        enable_all.inspect(|enable| _ = enable(DISABLED, subscriber));
        unsubscribe.is_some_and(|end| end(subscriber) == CUPTI_SUCCESS)
    }
}

/// Stops tracing launches for their OOMs, which in a framework are seen as the exceptions that they
/// become. Without use tracking, that saves thousands of callbacks a second.
pub fn ignore_launches() {
    IGNORES_LAUNCHES.store(true, Ordering::Relaxed);
    let held = subscription();
    let Some(Subscription { subscriber, enable, .. }) = *held else { return };
    let launch = functions::find("cuLaunchKernel");
    for (id, slot) in (0..).zip(&callback::FUNCTION_OF) {
        if Some(slot.load(Ordering::Relaxed).into()) != launch {
            continue;
        }
        slot.store(callback::NOT_TRACED, Ordering::Relaxed);
        if !uses::is_on() {
            // SAFETY: `cuptiSubscribe` returned this subscriber, and the lock keeps it from
            // being ended.
            unsafe { enable(DISABLED, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id) };
        }
    }
}
