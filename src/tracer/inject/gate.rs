//! Holds a framework's events back while the hook reads its allocator's state, so that the state and
//! the events after it neither overlap nor leave a gap.
//!
//! No thread waits here. The hook takes a ticket, reads the state, and opens the gate with the
//! ticket. That fails if an allocator has been called meanwhile, and the hook then reads again.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

const IS_CLOSED: u64 = 1;
const ONE_CALL: u64 = 2;

/// This has `IS_CLOSED`, and above it the count of the calls that have come to the closed gate.
static STATE: AtomicU64 = AtomicU64::new(0);
static UNFINISHED: AtomicU64 = AtomicU64::new(0);

/// A call to an allocator that is not to be reported. Drop it once the call has taken effect.
pub struct HeldCall;

impl Drop for HeldCall {
    fn drop(&mut self) {
        UNFINISHED.fetch_sub(1, SeqCst);
    }
}

/// Returns `None` if the gate is open.
#[inline]
pub fn hold() -> Option<HeldCall> {
    if STATE.load(Relaxed) & IS_CLOSED == 0 {
        return None;
    }
    UNFINISHED.fetch_add(1, SeqCst);
    let call = HeldCall;
    (STATE.fetch_add(ONE_CALL, SeqCst) & IS_CLOSED != 0).then_some(call)
}

pub fn close() {
    STATE.fetch_or(IS_CLOSED, SeqCst);
}

/// While a call is under way this gives 0, which never opens the gate.
pub fn ticket() -> u64 {
    let state = STATE.load(SeqCst);
    if UNFINISHED.load(SeqCst) == 0 { state } else { 0 }
}

/// Opens the gate unless an allocator has been called since the ticket was taken.
pub fn open_with(ticket: u64) -> bool {
    ticket != 0 && STATE.compare_exchange(ticket, ticket & !IS_CLOSED, SeqCst, SeqCst).is_ok()
}

pub fn open() {
    STATE.fetch_and(!IS_CLOSED, SeqCst);
}
