//! Pauses the program at an allocation, a free or an OOM, for the debugger.
//!
//! The thread waits in the very call, perhaps under its allocator's lock, and so waits only for the
//! supervisor: never for Python, and no longer than the supervisor lives. The process's other
//! threads wait at their own next allocation or free.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use gpumem_protocol::debug::{Answer, LOCK_FILE, Pause, PauseKind, StopFilter};
use gpumem_protocol::record::RawCall;
use gpumem_protocol::ring::Ring;

use super::keys::{self, mix};
use super::{modules, python, python_thread, settings, writer};

/// A pause that is only a question ends within a fraction of a millisecond, so the naps start short.
const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(2);
const CHECK_SUPERVISOR_EVERY: Duration = Duration::from_millis(100);

/// One thread at a time reports and pauses, so that a pause comes right after its own event.
static TURN: Mutex<FilterState> = Mutex::new(FilterState { room: None, owed: None });
/// The process has made a driver call that may be a block, at which it could not pause.
static HAS_UNCHECKED: AtomicBool = AtomicBool::new(false);
/// This is the PID that `TURN` belongs to. A forked child may have inherited it locked.
static OWNER: AtomicU64 = AtomicU64::new(0);
/// The hook pauses at the OOMs that reach Python, since a framework retries the others.
pub static HOOK_PAUSES_AT_OOM: AtomicBool = AtomicBool::new(false);

/// What an event does to the program's blocks.
#[derive(Clone, Copy, PartialEq)]
pub enum BlockChange {
    Alloc(u64),
    /// A free, with its size if the call tells it.
    Free(Option<u64>),
    /// A free of this size in PyTorch, whose completion follows at once unless a stream delays it.
    FreeRequested(u64),
}

/// How far used memory can move without crossing a breakpoint's level.
#[derive(Clone, Copy)]
struct Room {
    /// These are the filter's serial, the device and the allocator that the two distances are for.
    of: (u64, u16, u64),
    above: u64,
    below: u64,
}

struct FilterState {
    room: Option<Room>,
    /// The process is to pause for this free, once it is known whether that completes at once.
    owed: Option<RawCall>,
}

/// Holds a new process if a debugger is waiting for it.
pub fn prepare(ring: Ring) {
    // A child whose parent was never paused can take `TURN` over.
    if let Ok(mut state) = TURN.try_lock() {
        *state = FilterState { room: None, owed: None };
        OWNER.store(std::process::id().into(), Relaxed);
    }
    if has_supervisor() {
        ring.debug().set_held(true);
        ring.debug().set_filter(u64::MAX, StopFilter::NOTHING);
    }
}

/// The kernel drops the supervisor's lock however it ends.
fn has_supervisor() -> bool {
    settings::is_locked(LOCK_FILE)
}

/// Returns the ring while a debugger is there. This is all that tracing pays for it otherwise.
#[inline]
fn debugged_ring() -> Option<Ring<'static>> {
    writer::ring().filter(|ring| ring.debug().serial() != 0)
}

pub fn is_on() -> bool {
    debugged_ring().is_some()
}

/// Returns the ring with this thread's turn, unless the process can no longer be stopped.
fn take_turn() -> Option<(Ring<'static>, MutexGuard<'static, FilterState>)> {
    let ring = debugged_ring()?;
    let can_stop = OWNER.load(Relaxed) == u64::from(std::process::id()) && !python::has_stopped();
    can_stop.then(|| (ring, TURN.lock().unwrap_or_else(PoisonError::into_inner)))
}

fn wait(ring: Ring<'static>, kind: PauseKind, stack: u64) -> Answer {
    let control = ring.debug();
    let python = python_thread::note_paused_thread();
    control.begin_pause(Pause { kind, head: ring.head(), stack, python });
    let (mut nap, mut checked) = (SHORTEST_NAP, Instant::now());
    while control.pause().is_some() {
        python_thread::scan_if_asked(control.scan(), python);
        std::thread::sleep(nap);
        nap = LONGEST_NAP.min(nap + nap / 8);
        if checked.elapsed() >= CHECK_SUPERVISOR_EVERY {
            checked = Instant::now();
            if !has_supervisor() {
                control.set_filter(0, StopFilter::NOTHING);
                control.set_held(false);
                control.end_pause(Answer::UNKNOWN);
            }
        }
    }
    control.answer()
}

/// Returns the key under which an event's stack is remembered as passed.
fn passed_key(serial: u64, call: &RawCall, is_alloc: bool) -> u64 {
    let is_named = call.module != 0 && modules::is_named(call.module);
    let kind = u64::from(is_alloc) << 1 | u64::from(is_named);
    [call.stack, call.module, call.node, call.allocator, call.device.into(), kind]
        .into_iter()
        .fold(serial, mix)
}

impl FilterState {
    /// Follows a change, and returns whether used memory may have risen past a level.
    fn leaves_room(&mut self, of: (u64, u16, u64), change: BlockChange) -> bool {
        let room = self.room.filter(|room| room.of == of);
        self.room = room.and_then(|Room { above, below, .. }| {
            let (above, below) = match change {
                BlockChange::Alloc(size) => (above.checked_sub(size)?, below.saturating_add(size)),
                // With no level below, a free of any size is harmless.
                BlockChange::Free(None) => (above, (below == u64::MAX).then_some(below)?),
                BlockChange::Free(Some(size)) | BlockChange::FreeRequested(size) => {
                    (above.saturating_add(size), below.checked_sub(size)?)
                }
            };
            Some(Room { of, above, below })
        });
        self.room.is_none() && matches!(change, BlockChange::Alloc(_))
    }

    fn may_be_hit(&mut self, ring: Ring, call: &RawCall, change: BlockChange) -> bool {
        let (serial, filter) = (ring.debug().serial(), ring.debug().filter());
        let is_new = |is_alloc| !keys::is_known(passed_key(serial, call, is_alloc));
        let free_matches = |size: u64| {
            (filter.free_size != u64::MAX && size >= filter.free_size)
                || call.arguments[0] == filter.freed_address
                || (filter.asks_frees && is_new(false))
        };
        let matches = match change {
            BlockChange::Alloc(size) => {
                size >= filter.alloc_size || (filter.asks_allocs && is_new(true))
            }
            BlockChange::Free(size) => free_matches(size.unwrap_or(u64::MAX)),
            BlockChange::FreeRequested(size) => free_matches(size),
        };
        let may_cross =
            filter.has_levels && self.leaves_room((serial, call.device, call.allocator), change);
        let has_unchecked = filter != StopFilter::NOTHING && HAS_UNCHECKED.swap(false, Relaxed);
        matches || may_cross || has_unchecked
    }

    fn pause_after(&mut self, ring: Ring<'static>, call: &RawCall, is_alloc: bool) {
        if call.module != 0 && !modules::is_named(call.module) {
            python_thread::name_modules(ring.debug());
        }
        let answer = wait(ring, PauseKind::AfterEvent, call.stack);
        let serial = ring.debug().serial();
        let of = (serial, call.device, call.allocator);
        self.room = Some(Room { of, above: answer.room_above, below: answer.room_below });
        if answer.passes_stack {
            keys::remember(passed_key(serial, call, is_alloc));
        }
    }

    /// Makes the pauses that are due before another event is reported.
    fn settle(&mut self, ring: Ring<'static>, stack: u64) {
        if let Some(free) = self.owed.take() {
            self.pause_after(ring, &free, false);
        }
        while ring.debug().serial() != 0 && ring.debug().is_held() {
            wait(ring, PauseKind::BeforeEvent, stack);
            self.room = None;
        }
    }
}

#[cold]
fn report_and_test(call: &RawCall, change: BlockChange) -> bool {
    let Some((ring, mut state)) = take_turn() else { return writer::report(call) };
    state.settle(ring, call.stack);
    let is_written = writer::report(call);
    if ring.debug().serial() != 0 && state.may_be_hit(ring, call, change) {
        match change {
            BlockChange::FreeRequested(_) => state.owed = Some(*call),
            _ => state.pause_after(ring, call, matches!(change, BlockChange::Alloc(_))),
        }
    }
    is_written
}

/// Reports the allocation or the free of a block, and pauses there if the debugger may want that.
/// Returns whether the ring had room.
#[inline]
pub fn report(call: &RawCall, change: BlockChange) -> bool {
    if is_on() { report_and_test(call, change) } else { writer::report(call) }
}

/// Call this once PyTorch's completion of a free has been reported.
#[inline]
pub fn after_completed_free() {
    if is_on()
        && let Some((ring, mut state)) = take_turn()
        && let Some(free) = state.owed.take()
    {
        state.pause_after(ring, &free, false);
    }
}

/// Pauses a process that is held, before the driver allocates for it.
pub fn before_driver_allocation(stack: impl FnOnce() -> u64) {
    if debugged_ring().is_some_and(|ring| ring.debug().is_held()) {
        let stack = stack();
        if let Some((ring, mut state)) = take_turn() {
            state.settle(ring, stack);
        }
    }
}

/// Has the next block's event pause, after a driver call that may be half of a framework's.
pub fn note_unchecked_call() {
    if is_on() {
        HAS_UNCHECKED.store(true, Relaxed);
    }
}

pub fn pause_at_oom() {
    if let Some((ring, mut state)) = take_turn() {
        wait(ring, PauseKind::AtOom, 0);
        state.room = None;
    }
}
