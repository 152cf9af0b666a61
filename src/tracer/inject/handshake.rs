//! Sends the `HELLO` record, which tells the supervisor what can be traced in this process.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpumem_protocol::record::op;

use super::{python, uses, writer};

/// The Python hook sets this once it has loaded.
pub static HAS_HOOK: AtomicBool = AtomicBool::new(false);

pub fn hello(cupti_status: u64) {
    let (has_hook, reads_python) = (HAS_HOOK.load(Relaxed), python::running().is_some());
    writer::report_now(
        op::HELLO,
        [cupti_status, has_hook.into(), reads_python.into(), uses::is_on().into()],
    );
}
