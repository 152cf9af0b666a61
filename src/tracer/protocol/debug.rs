//! The words in a ring's header through which the supervisor stops a process.
//!
//! The process tests each allocation and free against a `StopFilter`, and pauses if it may be the
//! one. The supervisor then decides by the history, as for a file, and answers or leaves it waiting.
//! A stack that was no hit is not asked about again, so a loop soon runs at full speed.

#[cfg(not(loom))]
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[cfg(loom)]
use loom::sync::atomic::AtomicU64;

/// The supervisor holds a lock on this file in the run's folder for as long as it may answer a
/// pause. A process that finds it locked as it starts waits before its first allocation.
pub const LOCK_FILE: &str = "debugger";

// The supervisor writes these words.
/// This is 0 while no debugger is there, and otherwise changes with each new filter.
const SERIAL: usize = 0;
const IS_HELD: usize = 1;
const ALLOC_SIZE: usize = 2;
const FREE_SIZE: usize = 3;
const FREED_ADDRESS: usize = 4;
const FLAGS: usize = 5;
const ROOM_ABOVE: usize = 6;
const ROOM_BELOW: usize = 7;
const PASSES_STACK: usize = 8;
const SCAN: usize = 9;
// The process writes these, and the supervisor clears the first.
const PAUSE: usize = 16;
const PAUSE_HEAD: usize = 17;
const PAUSE_STACK: usize = 18;
const PYTHON: usize = 19;
const IS_NAMING: usize = 20;

/// Which events a process pauses after. It must let through every event that can be a hit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StopFilter {
    /// The process pauses at an allocation of at least this many bytes.
    pub alloc_size: u64,
    /// The process pauses at a free of at least this many bytes, or of an unknown size.
    pub free_size: u64,
    pub freed_address: u64,
    /// The process pauses at each allocation, unless the supervisor has ruled out its stack, module
    /// and autograd node.
    pub asks_allocs: bool,
    pub asks_frees: bool,
    /// The process pauses where used memory may have crossed the level of a `break used`.
    pub has_levels: bool,
}

impl StopFilter {
    pub const NOTHING: Self = Self {
        alloc_size: u64::MAX,
        free_size: u64::MAX,
        freed_address: 0,
        asks_allocs: false,
        asks_frees: false,
        has_levels: false,
    };
}

/// Where a process pauses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PauseKind {
    /// The process is held, and has not yet reported the allocation or free that it is in.
    BeforeEvent = 1,
    AfterEvent,
    /// The process has reported an OOM, which has not reached the program's own code yet.
    AtOom,
}

/// Whether a paused process can list its Python variables.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PythonAccess {
    /// The process runs no framework whose arrays the hook knows.
    NoFramework,
    /// The paused thread holds the GIL, so no other can run Python.
    HoldsGil,
    Available,
}

/// What a paused process tells the supervisor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pause {
    pub kind: PauseKind,
    /// Its records end at this position of the ring.
    pub head: u64,
    pub stack: u64,
    pub python: PythonAccess,
}

/// What the supervisor tells a process as it lets it go on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Answer {
    /// Used memory can rise and fall by this many bytes before it crosses a breakpoint's level.
    pub room_above: u64,
    pub room_below: u64,
    /// Whether no other event with this stack can be a hit under this filter.
    pub passes_stack: bool,
}

impl Answer {
    /// With no room, the next allocation asks again if there are levels.
    pub const UNKNOWN: Self = Self { room_above: 0, room_below: 0, passes_stack: false };
}

/// A view of the debugger's words. The program can overwrite them by mistake, so any value is valid.
#[derive(Clone, Copy)]
pub struct DebugControl<'a>(pub(crate) &'a [AtomicU64]);

impl DebugControl<'_> {
    fn get(self, index: usize) -> u64 {
        self.0[index].load(Relaxed)
    }

    fn set(self, index: usize, value: impl Into<u64>) {
        self.0[index].store(value.into(), Relaxed);
    }

    #[inline]
    pub fn serial(self) -> u64 {
        self.0[SERIAL].load(Acquire)
    }

    /// `serial` must differ from every earlier one. With 0, the process no longer pauses.
    pub fn set_filter(self, serial: u64, filter: StopFilter) {
        self.set(ALLOC_SIZE, filter.alloc_size);
        self.set(FREE_SIZE, filter.free_size);
        self.set(FREED_ADDRESS, filter.freed_address);
        let flags = [filter.asks_allocs, filter.asks_frees, filter.has_levels];
        self.set(
            FLAGS,
            (0..).zip(flags).map(|(bit, is_set)| u64::from(is_set) << bit).sum::<u64>(),
        );
        self.0[SERIAL].store(serial, Release);
    }

    pub fn filter(self) -> StopFilter {
        let [asks_allocs, asks_frees, has_levels] =
            [0, 1, 2].map(|bit| self.get(FLAGS) >> bit & 1 == 1);
        let [alloc_size, free_size, freed_address] =
            [ALLOC_SIZE, FREE_SIZE, FREED_ADDRESS].map(|it| self.get(it));
        StopFilter { alloc_size, free_size, freed_address, asks_allocs, asks_frees, has_levels }
    }

    /// A process that is held pauses before its next event, whatever the filter says.
    pub fn set_held(self, is_held: bool) {
        self.set(IS_HELD, is_held);
    }

    pub fn is_held(self) -> bool {
        self.get(IS_HELD) != 0
    }

    pub fn begin_pause(self, pause: Pause) {
        self.set(PAUSE_HEAD, pause.head);
        self.set(PAUSE_STACK, pause.stack);
        self.set(PYTHON, pause.python as u64);
        self.0[PAUSE].store(pause.kind as u64, Release);
    }

    pub fn pause(self) -> Option<Pause> {
        let kinds = [PauseKind::BeforeEvent, PauseKind::AfterEvent, PauseKind::AtOom];
        let word = self.0[PAUSE].load(Acquire);
        let kind = kinds.into_iter().find(|&it| it as u64 == word)?;
        let known = [PythonAccess::HoldsGil, PythonAccess::Available];
        let python = known.into_iter().find(|&it| it as u64 == self.get(PYTHON));
        let python = python.unwrap_or(PythonAccess::NoFramework);
        Some(Pause { kind, head: self.get(PAUSE_HEAD), stack: self.get(PAUSE_STACK), python })
    }

    pub fn end_pause(self, answer: Answer) {
        self.set(ROOM_ABOVE, answer.room_above);
        self.set(ROOM_BELOW, answer.room_below);
        self.set(PASSES_STACK, answer.passes_stack);
        self.0[PAUSE].store(0, Release);
    }

    /// Returns the answer to the pause that has just ended.
    pub fn answer(self) -> Answer {
        let [room_above, room_below] = [ROOM_ABOVE, ROOM_BELOW].map(|it| self.get(it));
        Answer { room_above, room_below, passes_stack: self.get(PASSES_STACK) != 0 }
    }

    /// Asks a paused process for its variables, which it sends with this number. 0 asks for none.
    pub fn ask_for_scan(self, number: u64) {
        self.set(SCAN, number);
    }

    pub fn scan(self) -> u64 {
        self.get(SCAN)
    }

    /// While this is set, the paths of a new model's modules are on their way.
    pub fn set_naming(self, is_naming: bool) {
        self.0[IS_NAMING].store(is_naming.into(), Release);
    }

    pub fn is_naming(self) -> bool {
        self.0[IS_NAMING].load(Acquire) != 0
    }
}
