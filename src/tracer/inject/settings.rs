//! Holds what the supervisor has asked for: in the environment under `run`, or as it attaches.

use std::env;
use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use gpumem_protocol::environment::{CUPTI_VARIABLE, FOLDER_VARIABLE, NO_USES_VARIABLE};

/// Where this process reports, and what it traces.
pub struct TraceSettings {
    pub folder: PathBuf,
    /// This is as in `CUPTI_VARIABLE`.
    pub cupti: String,
    pub with_uses: bool,
    /// This is the PID by which an attaching supervisor knows the process, perhaps from another
    /// namespace.
    pub attached_as: Option<u32>,
}

/// Settings are leaked when they are replaced, so that no reader needs a lock.
static CURRENT: AtomicPtr<TraceSettings> = AtomicPtr::new(std::ptr::null_mut());

pub fn replace(settings: TraceSettings) {
    CURRENT.store(Box::leak(Box::new(settings)), Release);
}

pub fn current() -> Option<&'static TraceSettings> {
    // SAFETY: the pointer is null, or that of settings which are never changed or freed.
    unsafe { CURRENT.load(Acquire).as_ref() }
}

/// Returns the settings, which the environment gives unless a supervisor has attached.
pub fn load() -> Option<&'static TraceSettings> {
    if !is_of_attach() {
        replace(TraceSettings {
            folder: env::var_os(FOLDER_VARIABLE)?.into(),
            cupti: env::var(CUPTI_VARIABLE).unwrap_or_default(),
            with_uses: env::var_os(NO_USES_VARIABLE).is_none(),
            attached_as: None,
        });
    }
    current()
}

/// Returns whether `attach` has loaded the library, even if it has detached since.
pub fn is_of_attach() -> bool {
    current().is_some_and(|it| it.attached_as.is_some())
}

/// Returns whether the supervisor holds its lock on a file in the folder.
pub fn is_locked(name: &str) -> bool {
    match current().map(|it| File::open(it.folder.join(name))) {
        Some(Ok(file)) => matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)),
        _ => false,
    }
}
