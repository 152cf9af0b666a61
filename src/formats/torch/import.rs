//! Turns one device's part of a snapshot into a track.

use std::collections::VecDeque;

use gpumem_core::model::{Change, OriginId, Record, RecordEntry, StackFrame, Time};
use gpumem_core::store::Journal;

use super::cache::TorchCacheMirror;
use super::device::{AllocatorHistory, SnapshotDevice, frees_have_own_stacks};
use super::entry::{StateEntry, TraceAction, TraceEntry};
use super::pickle::{PickleHeap, PickleValue, ValueTag};
use super::pinned::PinnedCacheMirror;
use super::pipeline::BatchSender;
use super::tables::{SnapshotFrame, SnapshotTables};
use super::traces::SnapshotEntry;
use super::undo::state_before_trace;

/// Records go to the history in batches of this many, so that the journal stays small.
const BATCH: usize = 4096;
const NANOS_PER_MICRO: u64 = 1000;

/// Converts one device's trace in a PyTorch snapshot to `Record`s, and sends them to the thread
/// that builds the history.
pub struct SnapshotImporter<'a> {
    journal: Journal,
    outbox: &'a BatchSender<Record>,
    heap: &'a PickleHeap,
    tables: &'a SnapshotTables,
    /// The journal's id for each stack number, filled in on first use.
    origins: Vec<Option<OriginId>>,
    /// The journal's frame for each snapshot frame index, filled in on first use.
    frames: Vec<Option<StackFrame>>,
    pinned: PinnedCacheMirror,
    /// The pinned host entries that are later than the device entries replayed so far.
    pending_host_entries: VecDeque<SnapshotEntry>,
}

impl<'a> SnapshotImporter<'a> {
    pub fn new(
        journal: Journal,
        outbox: &'a BatchSender<Record>,
        heap: &'a PickleHeap,
        tables: &'a SnapshotTables,
    ) -> Self {
        let mut origins = vec![None; tables.stacks.len() + 1];
        // Stack number 0 stands for no stack.
        origins[0] = Some(OriginId::default());
        Self {
            journal,
            outbox,
            heap,
            tables,
            origins,
            frames: vec![None; tables.frames.len()],
            pinned: PinnedCacheMirror::default(),
            pending_host_entries: VecDeque::new(),
        }
    }

    pub fn run(mut self, SnapshotDevice { own: mut device, host }: SnapshotDevice, conf: &str) {
        let is_timed = device.trace.iter().any(|raw| raw.time_us > 0);
        let starts = [&device, &host].map(|memory| memory.trace.first().map(|raw| raw.time_us));
        self.set_clock(starts.into_iter().flatten().min().unwrap_or(0));
        let mut cache = TorchCacheMirror::new(&mut self.journal, conf);
        let has_own_stacks =
            frees_have_own_stacks(device.trace.iter().filter_map(SnapshotEntry::entry));
        cache.frees_have_alloc_stacks = !has_own_stacks;
        if !host.final_state.is_empty() || !host.trace.is_empty() {
            self.journal.revise(|info| info.covers.host = true);
            self.pending_host_entries = host.trace.iter().copied().collect();
        }

        let first = [&device, &host].map(|memory| self.initial_state(memory, has_own_stacks));
        let has_no_history = device.trace.is_empty() && host.trace.is_empty();
        if has_no_history || first.iter().any(|held| !held.is_empty()) {
            self.begin_from(&mut cache, &first, device.trace.len());
        }
        if !is_timed && !device.trace.is_empty() {
            self.journal
                .note("This PyTorch recorded no times, so events are shown a microsecond apart.");
        }
        self.follow_trace(&mut cache, &mut device, is_timed);
        self.follow_host_until(u64::MAX);
        let last = self.all_interned(device.final_state);
        if cache.reconcile(&mut self.journal, &last) {
            self.journal.event(Change::Gap(None));
            self.journal
                .note("The trace lacks some kinds of event, so only the final state is exact.");
        }
        self.send_records();
    }

    fn send_records(&mut self) {
        self.outbox.send(self.journal.unsent());
    }

    #[inline]
    fn set_clock(&mut self, micros: u64) {
        self.journal.now = Time(micros.saturating_mul(NANOS_PER_MICRO));
    }

    /// Reconstructs the allocator's state before the first trace entry.
    fn initial_state(&mut self, of: &AllocatorHistory, has_own_stacks: bool) -> Vec<StateEntry> {
        let entries = of.trace.iter().filter_map(SnapshotEntry::entry);
        // A block allocated before the trace is known only from its free, whose stack may not be
        // the allocation's.
        let without_stack_of_free = |entry: TraceEntry| match entry.action {
            TraceAction::FreeRequested | TraceAction::FreeCompleted if has_own_stacks => {
                TraceEntry { origin: OriginId::default(), ..entry }
            }
            _ => entry,
        };
        let first = state_before_trace(&of.final_state, entries.map(without_stack_of_free));
        self.all_interned(first)
    }

    fn begin_from(
        &mut self,
        cache: &mut TorchCacheMirror,
        [first, on_host]: &[Vec<StateEntry>; 2],
        entries: usize,
    ) {
        self.send_records();
        cache.reconcile(&mut self.journal, first);
        for held in on_host {
            self.pinned.apply(&mut self.journal, &held.entry);
        }
        // The baseline event counts the events that follow it, so it is created after them but sent
        // first.
        let mut records = std::mem::take(self.journal.unsent());
        let events = records.iter().filter(|record| matches!(record.entry, RecordEntry::Event(_)));
        self.journal.event(Change::Baseline(events.count() as u32));
        self.send_records();
        self.outbox.send(&mut records);
        let note = if first.is_empty() && on_host.is_empty() {
            "It is empty: PyTorch held no GPU memory. Call \
             torch.cuda.memory._record_memory_history() before the work, and dump the snapshot \
             after it, in the process that uses the GPU."
        } else if entries <= 1 {
            "It has the final state but no history. Call \
             torch.cuda.memory._record_memory_history() first to get one."
        } else {
            "The trace began late or was cut off by max_entries, so earlier peaks and failures \
             are not in it."
        };
        self.journal.note(note);
    }

    #[inline]
    fn follow_host_until(&mut self, micros: u64) {
        while let Some(raw) = self.pending_host_entries.pop_front_if(|raw| raw.time_us <= micros) {
            let Some(mut entry) = raw.entry() else { continue };
            self.set_clock(raw.time_us);
            entry.origin = self.origin(entry.origin);
            self.pinned.apply(&mut self.journal, &entry);
        }
    }

    /// Replays the trace, consuming it, so that all its entries and all their events are never in
    /// memory together.
    fn follow_trace(
        &mut self,
        cache: &mut TorchCacheMirror,
        device: &mut AllocatorHistory,
        is_timed: bool,
    ) {
        let is_completion = |raw: &SnapshotEntry| raw.action == Some(TraceAction::FreeCompleted);
        // `skip_actions` can drop `free_completed` entries, and then `free_requested` is the only
        // record of a free.
        let has_completions = device.trace.iter().any(is_completion);
        let final_pools = device.final_pools();
        let mut followed = 0;
        while let Some(piece) = device.trace.take_first_piece() {
            let entries = piece.entries();
            for (offset, raw) in entries.iter().enumerate() {
                let Some(mut entry) = raw.entry() else { continue };
                let index = followed + offset;
                if entry.action == TraceAction::FreeRequested {
                    let next = entries.get(offset + 1).or_else(|| device.trace.first());
                    if next.is_some_and(|next| is_completion(next) && next.address == raw.address) {
                        continue;
                    }
                    if !has_completions && !device.ends_with_pending(&entry) {
                        entry.action = TraceAction::FreeCompleted;
                    }
                }
                if entry.action.needs_its_pool() {
                    let stated = self.tables.private_pools.get(&(piece.positions.start + offset));
                    entry.pool = stated.or(final_pools.get(&index)).copied().unwrap_or_default();
                }
                self.follow_host_until(raw.time_us);
                self.set_clock(if is_timed { raw.time_us } else { index as u64 });
                entry.origin = self.origin(entry.origin);
                self.apply(cache, &entry);
            }
            followed += entries.len();
        }
    }

    #[inline]
    fn apply(&mut self, cache: &mut TorchCacheMirror, entry: &TraceEntry) {
        if let Some(oom) = cache.apply(&mut self.journal, entry) {
            self.journal.event(Change::Oom(Box::new(oom)));
        }
        if self.journal.unsent().len() >= BATCH {
            self.send_records();
        }
    }

    #[inline]
    fn origin(&mut self, stack: OriginId) -> OriginId {
        let stack = stack.0 as usize;
        self.origins[stack].unwrap_or_else(|| self.intern(stack))
    }

    #[cold]
    fn intern(&mut self, stack: usize) -> OriginId {
        let frames = &self.tables.stacks[stack - 1];
        let frames = frames.iter().map(|&frame| self.frame(frame as usize)).collect();
        *self.origins[stack].insert(self.journal.origin("", frames))
    }

    fn frame(&mut self, position: usize) -> StackFrame {
        *self.frames[position].get_or_insert_with(|| {
            let SnapshotFrame { function, file, line } = self.tables.frames[position];
            let text =
                |index: u32| self.heap.text(PickleValue::new(ValueTag::Text, index as usize));
            self.journal.frame(&text(function), &text(file), line)
        })
    }

    fn all_interned(&mut self, mut state: Vec<StateEntry>) -> Vec<StateEntry> {
        for held in &mut state {
            held.entry.origin = self.origin(held.entry.origin);
        }
        state
    }
}
