//! Collects a profiler trace's memory events and spans in compact form. The file is unordered, so
//! all must be read before any is used.

use std::fmt;

use anyhow::{Result, ensure};
use gpumem_core::model::{Address, Bytes};

use super::raw::{ProfiledThread, RawProfilerEvent};
use crate::InternSet;

/// At about 300 bytes per event in the file, this limit and `MAX_SPANS` allow traces of several
/// gigabytes while keeping memory use under one.
const MAX_CHANGES: usize = 8_000_000;
const MAX_SPANS: usize = 16_000_000;
const MAX_NAMES: usize = 500_000;
/// Longer span names are truncated. This is enough for a long path and its function.
const MAX_NAME_LEN: usize = 512;
/// The value of `c10::DeviceType::CPU`.
const CPU: u8 = 0;

/// A device as numbered by one process. A merged trace can have several processes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProfiledDevice {
    pub pid: u32,
    /// The `c10::DeviceType` value.
    kind: u8,
    pub index: u32,
}

impl fmt::Display for ProfiledDevice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = match self.kind {
            1 => "cuda",
            6 => "hip",
            12 => "xpu",
            13 => "mps",
            _ => "device",
        };
        write!(f, "{kind}:{}", self.index)
    }
}

/// What a profiler memory event reports: an allocation, a free or an OOM.
#[derive(Clone, Copy, PartialEq)]
pub enum MemoryAction {
    Alloc,
    Free,
    OutOfMemory,
}

/// A `[memory]` or `[OutOfMemory]` event of a profiler trace. `used` and `committed` are the
/// allocator's totals after it.
pub struct MemoryEvent {
    /// Nanoseconds since the trace's base time.
    pub time: u64,
    pub thread: ProfiledThread,
    pub device: ProfiledDevice,
    pub action: MemoryAction,
    pub address: Address,
    pub size: Bytes,
    pub used: Bytes,
    pub committed: Bytes,
    /// The index into `SpanContexts`, valid after `SpanContexts::assign`.
    pub context: u32,
}

/// The category of a profiler span.
#[derive(Clone, Copy, PartialEq)]
pub enum SpanKind {
    Operator,
    Python,
    /// A `record_function` label.
    Label,
}

/// An operator, Python call or label that ran on a thread. Its times are nanoseconds since the
/// trace's base time.
pub struct ProfilerSpan {
    pub thread: ProfiledThread,
    pub start: u64,
    pub end: u64,
    pub kind: SpanKind,
    /// The index into `SpanNames`.
    pub name: u32,
}

/// The interned names of a trace's spans.
pub type SpanNames = InternSet<Box<str>>;

/// The memory events and spans collected from a profiler trace, in file order.
#[derive(Default)]
pub struct ProfilerEvents {
    /// The memory events of all devices except the CPU.
    pub changes: Vec<MemoryEvent>,
    pub spans: Vec<ProfilerSpan>,
    pub names: SpanNames,
    pub has_changes_on_cpu: bool,
    pub has_incomplete_changes: bool,
}

fn ensure_room(count: usize, most: usize, what: &str) -> Result<()> {
    ensure!(count < most, "a trace may have at most {most} {what}; profile fewer steps");
    Ok(())
}

impl ProfilerEvents {
    pub fn add(&mut self, event: &RawProfilerEvent) -> Result<()> {
        match (&*event.cat, &*event.name) {
            (_, b"[memory]" | b"[OutOfMemory]") => self.add_change(event),
            (b"cpu_op" | b"Operator", _) => self.add_span(event, SpanKind::Operator),
            // C functions are skipped: they have no file, and their names contain an address that
            // differs each time.
            (b"python_function", name) if name.starts_with(b"<built-in") => Ok(()),
            (b"python_function", _) => self.add_span(event, SpanKind::Python),
            (b"user_annotation", _) => self.add_span(event, SpanKind::Label),
            _ => Ok(()),
        }
    }

    fn add_change(&mut self, event: &RawProfilerEvent) -> Result<()> {
        if event.args.device_type == Some(CPU) {
            self.has_changes_on_cpu = true;
        } else if let Some(change) = memory_change(event) {
            ensure_room(self.changes.len(), MAX_CHANGES, "memory events")?;
            self.changes.push(change);
        } else {
            self.has_incomplete_changes = true;
        }
        Ok(())
    }

    fn add_span(&mut self, event: &RawProfilerEvent, kind: SpanKind) -> Result<()> {
        ensure_room(self.spans.len(), MAX_SPANS, "calls of operators and functions")?;
        let text = String::from_utf8_lossy(&event.name);
        let text = &text[..text.floor_char_boundary(MAX_NAME_LEN)];
        let name = match self.names.get_index_of(text) {
            Some(known) => known,
            None => {
                ensure_room(self.names.len(), MAX_NAMES, "different names")?;
                self.names.insert_full(text.into()).0
            }
        };
        let start = event.ts.nanoseconds();
        let end = start.saturating_add(event.dur.nanoseconds());
        let thread = event.thread();
        self.spans.push(ProfilerSpan { thread, start, end, kind, name: name as u32 });
        Ok(())
    }
}

fn memory_change(event: &RawProfilerEvent) -> Option<MemoryEvent> {
    let args = &event.args;
    let bytes = args.bytes?;
    let action = match &*event.name {
        b"[OutOfMemory]" => MemoryAction::OutOfMemory,
        _ if bytes < 0 => MemoryAction::Free,
        _ => MemoryAction::Alloc,
    };
    let address = if action == MemoryAction::OutOfMemory { 0 } else { args.address? };
    let thread = event.thread();
    let index = args.device_index?.max(0) as u32;
    Some(MemoryEvent {
        time: event.ts.nanoseconds(),
        thread,
        device: ProfiledDevice { pid: thread.pid, kind: args.device_type?, index },
        action,
        address: Address(address as u64),
        size: Bytes(bytes.unsigned_abs()),
        used: args.used?,
        committed: args.committed?,
        context: 0,
    })
}
