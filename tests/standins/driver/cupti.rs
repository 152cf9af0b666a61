//! Adds what a dry run's CUPTI lacks: errors, kernels' names, the end of a context, and a callback
//! that the tracer does not want.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::{CStr, c_char};
use std::sync::Mutex;

use super::setting;
use crate::abi::{INVALID_VALUE, Out, SUCCESS, Status, locked};

const DRIVER_DOMAIN: u32 = 1;
const RESOURCE_DOMAIN: u32 = 3;
const CONTEXT_DESTROY_STARTING: u32 = 2;
/// This id lies beyond the simulated library's.
const UNWANTED_ID: u32 = 1000;
/// This is the word of `symbolName` in a `CUpti_CallbackData`.
const SYMBOL: usize = 4;

/// The data is a `CUpti_CallbackData` or a `CUpti_ResourceData`, as words.
type Callback = extern "C" fn(user: usize, domain: u32, id: u32, data: &[u64; 8]);

// These are private to their module.
unsafe extern "C" {
    safe fn cuptiSubscribe(handle: Out<u64>, callback: Callback, user: usize) -> Status;
    safe fn cuptiEnableCallback(enable: u32, subscriber: u64, domain: u32, id: u32) -> Status;
    safe fn cuptiGetCallbackName(domain: u32, id: u32, name: Out<*const c_char>) -> Status;
}

static SUBSCRIBER: Mutex<Option<(Callback, usize)>> = Mutex::new(None);
/// This has the domain and the id of each callback that the subscriber has enabled.
static ENABLED: Mutex<BTreeSet<(u32, u32)>> = Mutex::new(BTreeSet::new());

thread_local! {
    /// This is the address of the name of the kernel that the thread is launching.
    pub static KERNEL_NAME: Cell<u64> = const { Cell::new(0) };
}

extern "C" fn forward(_user: usize, domain: u32, id: u32, data: &[u64; 8]) {
    let Some((callback, user)) = *locked(&SUBSCRIBER) else { return };
    let mut data = *data;
    data[SYMBOL] = KERNEL_NAME.get();
    callback(user, domain, id, &data);
}

pub fn announce_end_of(context: u64) -> Status {
    if locked(&ENABLED).contains(&(RESOURCE_DOMAIN, CONTEXT_DESTROY_STARTING)) {
        forward(0, RESOURCE_DOMAIN, CONTEXT_DESTROY_STARTING, &[context, 0, 0, 0, 0, 0, 0, 0]);
    }
    SUCCESS
}

fn subscribe(handle: Out<u64>, callback: Option<Callback>, user: usize) -> Status {
    let result = setting("STANDIN_CUPTI_ERROR");
    let result = result.unwrap_or_else(|| cuptiSubscribe(handle, forward, 0));
    if result == SUCCESS {
        *locked(&SUBSCRIBER) = callback.map(|callback| (callback, user));
        locked(&ENABLED).clear();
    }
    result
}

/// The tracer can trap only a function that has room for a jump, so this must not be a tail call.
#[unsafe(no_mangle)]
extern "C" fn instead_of_cuptiSubscribe(to: Out<u64>, of: Option<Callback>, user: usize) -> Status {
    std::hint::black_box(subscribe(to, of, user))
}

/// The parameters must begin with a `p`, which shows that the tracer's trap has passed them on.
#[unsafe(no_mangle)]
extern "C" fn cuptiSubscribe_v2(
    handle: Out<u64>,
    callback: Option<Callback>,
    user: usize,
    parameters: Option<&u8>,
) -> Status {
    if parameters == Some(&b'p') { subscribe(handle, callback, user) } else { INVALID_VALUE }
}

#[unsafe(no_mangle)]
extern "C" fn instead_of_cuptiEnableCallback(on: u32, handle: u64, domain: u32, id: u32) -> Status {
    let mut enabled = locked(&ENABLED);
    _ = if on == 0 { enabled.remove(&(domain, id)) } else { enabled.insert((domain, id)) };
    cuptiEnableCallback(on, handle, domain, id)
}

#[unsafe(no_mangle)]
extern "C" fn instead_of_cuptiGetCallbackName(
    domain: u32,
    id: u32,
    name: Out<*const c_char>,
) -> Status {
    match (domain, id) {
        (DRIVER_DOMAIN, UNWANTED_ID) => name.set(c"cuMemSetAccess".as_ptr()),
        _ => cuptiGetCallbackName(domain, id, name),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn standin_is_enabled(wanted: *const c_char) -> u32 {
    let is_wanted = |&(domain, id): &(u32, u32)| {
        let mut name = c"".as_ptr();
        instead_of_cuptiGetCallbackName(domain, id, Out::to(&mut name));
        // SAFETY: the caller passes a C string, and a callback's name is one that lasts.
        unsafe { CStr::from_ptr(name) == CStr::from_ptr(wanted) }
    };
    locked(&ENABLED).iter().any(is_wanted).into()
}
