//! Simulates CUPTI's callbacks for the driver, so that a dry run is traced as a real run is.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use gpumem_protocol::functions::FUNCTIONS;

use crate::abi::{INVALID_VALUE, Out, SUCCESS, Status, locked};
use crate::driver::{current_context, ordinal_of};

const DRIVER_DOMAIN: u32 = 1;
const ENTER: u32 = 0;
const EXIT: u32 = 1;
const MULTIPLE_SUBSCRIBERS: Status = 39;
/// These functions are traced only for the blocks that they use.
const FOR_USES: [&str; 3] = ["cuLaunch", "cuMemsetD8_v2", "cuIpcGetMemHandle"];

/// The signature of a `CUpti_CallbackFunc`.
type Callback = extern "C" fn(user: usize, domain: u32, id: u32, data: &CallbackData);

/// The leading fields of `CUpti_CallbackData`.
#[repr(C)]
pub struct CallbackData<'a> {
    site: u32,
    name: *const c_char,
    parameters: *const c_void,
    result: &'a Status,
    symbol: *const c_char,
    context: u64,
    context_id: u32,
    correlation_data: &'a Cell<u64>,
}

/// This has each function's name, and whether its callback is enabled. Its id is its index.
static CALLBACKS: LazyLock<Vec<(CString, AtomicBool)>> = LazyLock::new(|| {
    let names = FUNCTIONS.iter().map(|(name, ..)| name.trim_end_matches('*')).chain(FOR_USES);
    names.flat_map(CString::new).map(|name| (name, AtomicBool::new(false))).collect()
});
static SUBSCRIBER: Mutex<Option<(Callback, usize)>> = Mutex::new(None);

/// Does a driver function's work between its two callbacks. `parameters` has a word for each of
/// the function's arguments.
pub fn traced(name: &str, parameters: &[u64], work: impl FnOnce() -> Status) -> Status {
    let mut callbacks = (0..).zip(CALLBACKS.iter());
    let enabled = callbacks.find(|(_, (known, _))| known.as_bytes() == name.as_bytes());
    let enabled = enabled.filter(|(_, (_, is_enabled))| is_enabled.load(Relaxed));
    let subscriber = *locked(&SUBSCRIBER);
    let Some(((id, (name, _)), (callback, user))) = enabled.zip(subscriber) else { return work() };
    let correlation_data = Cell::new(0);
    let notify = |site, result| {
        let data = CallbackData {
            site,
            name: name.as_ptr(),
            parameters: parameters.as_ptr().cast(),
            result: &result,
            symbol: std::ptr::null(),
            context: current_context(),
            context_id: 1,
            correlation_data: &correlation_data,
        };
        callback(user, DRIVER_DOMAIN, id, &data);
        result
    };
    notify(ENTER, SUCCESS);
    notify(EXIT, work())
}

#[unsafe(no_mangle)]
extern "C" fn cuptiSubscribe(handle: Out<u64>, callback: Option<Callback>, user: usize) -> Status {
    let mut subscriber = locked(&SUBSCRIBER);
    if subscriber.is_some() {
        return MULTIPLE_SUBSCRIBERS;
    }
    *subscriber = callback.map(|callback| (callback, user));
    handle.set(1)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiUnsubscribe() -> Status {
    *locked(&SUBSCRIBER) = None;
    CALLBACKS.iter().for_each(|(_, is_enabled)| is_enabled.store(false, Relaxed));
    SUCCESS
}

fn callback(domain: u32, id: u32) -> Result<&'static (CString, AtomicBool), Status> {
    CALLBACKS.get(id as usize).filter(|_| domain == DRIVER_DOMAIN).ok_or(INVALID_VALUE)
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetCallbackName(domain: u32, id: u32, name: Out<*const c_char>) -> Status {
    name.set_ok(callback(domain, id).map(|(name, _)| name.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn cuptiEnableCallback(enable: u32, _subscriber: u64, domain: u32, id: u32) -> Status {
    if let Ok((_, is_enabled)) = callback(domain, id) {
        is_enabled.store(enable != 0, Relaxed);
    }
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetDeviceId(context: u64, device: Out<i32>) -> Status {
    device.set(ordinal_of(context))
}
