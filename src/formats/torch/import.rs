//! Turns one device's part of a snapshot into a track.

use std::collections::VecDeque;

use gpumem_core::model::{Change, Entry, Frame, OriginId, Record, Time};
use gpumem_core::store::Journal;

use super::cache::Cache;
use super::device::{Device, Memory, frees_have_own_stacks};
use super::entry::{Action, Held, TraceEntry};
use super::fields::{Fields, RawFrame};
use super::pickle::{Heap, Sort, Value};
use super::pinned::Pinned;
use super::relay::Outbox;
use super::traces::RawEntry;
use super::undo::undo;

/// Records go to the history in batches of this many, so that the journal stays small.
const BATCH: usize = 4096;
const NANOS_PER_MICRO: u64 = 1000;

/// Replays one device's snapshot trace into a journal, and sends the records to the thread that
/// builds the history.
pub struct Importer<'a> {
    journal: Journal,
    outbox: &'a Outbox<Record>,
    heap: &'a Heap,
    fields: &'a Fields,
    /// The journal's id for each stack number, filled in on first use.
    origins: Vec<Option<OriginId>>,
    /// The journal's frame for each snapshot frame index, filled in on first use.
    frames: Vec<Option<Frame>>,
    pinned: Pinned,
    /// The pinned host entries that are later than the device entries replayed so far.
    later_on_host: VecDeque<RawEntry>,
}

impl<'a> Importer<'a> {
    pub fn new(
        journal: Journal,
        outbox: &'a Outbox<Record>,
        heap: &'a Heap,
        fields: &'a Fields,
    ) -> Self {
        Self {
            journal,
            outbox,
            heap,
            fields,
            origins: vec![None; fields.stacks.len() + 1],
            frames: vec![None; fields.frames.len()],
            pinned: Pinned::default(),
            later_on_host: VecDeque::new(),
        }
    }

    pub fn run(mut self, Device { own: mut device, host }: Device, conf: &str) {
        let is_timed = device.trace.iter().any(|raw| raw.time_us > 0);
        let starts = [&device, &host].map(|memory| memory.trace.first().map(|raw| raw.time_us));
        self.set_clock(starts.into_iter().flatten().min().unwrap_or(0));
        let mut cache = Cache::new(&mut self.journal, conf);
        let has_own_stacks = frees_have_own_stacks(device.trace.iter().filter_map(RawEntry::entry));
        if !has_own_stacks {
            cache.expect_stacks_of_births();
        }
        if !host.last.is_empty() || !host.trace.is_empty() {
            self.journal.revise(|info| info.covers.host = true);
            self.later_on_host = host.trace.iter().copied().collect();
        }

        let first = [&device, &host].map(|memory| self.first_state(memory, has_own_stacks));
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
        let last = self.all_interned(device.last);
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
    fn first_state(&mut self, device: &Memory, has_own_stacks: bool) -> Vec<Held> {
        let entries = || device.trace.iter().filter_map(RawEntry::entry);
        // A block allocated before the trace is known only from its free, whose stack may not be
        // the allocation's.
        let without_stack_of_free = |entry: TraceEntry| match entry.action {
            Action::FreeRequested | Action::FreeCompleted if has_own_stacks => {
                TraceEntry { origin: OriginId::default(), ..entry }
            }
            _ => entry,
        };
        let first = undo(&device.last, entries().map(without_stack_of_free));
        self.all_interned(first)
    }

    fn begin_from(&mut self, cache: &mut Cache, [first, on_host]: &[Vec<Held>; 2], entries: usize) {
        self.send_records();
        cache.reconcile(&mut self.journal, first);
        for held in on_host {
            self.pinned.apply(&mut self.journal, &held.entry);
        }
        // The baseline event counts the events that follow it, so it is created after them but sent
        // first.
        let mut records = std::mem::take(self.journal.unsent());
        let events = records.iter().filter(|record| matches!(record.entry, Entry::Event(_)));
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
        while let Some(raw) = self.later_on_host.pop_front_if(|raw| raw.time_us <= micros) {
            let Some(mut entry) = raw.entry() else { continue };
            self.set_clock(raw.time_us);
            entry.origin = self.origin(entry.origin);
            self.pinned.apply(&mut self.journal, &entry);
        }
    }

    /// Replays the trace, consuming it, so that all its entries and all their events are never in
    /// memory together.
    fn follow_trace(&mut self, cache: &mut Cache, device: &mut Memory, is_timed: bool) {
        let is_completion = |raw: &RawEntry| raw.action == Some(Action::FreeCompleted);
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
                if entry.action == Action::FreeRequested {
                    let next = entries.get(offset + 1).or_else(|| device.trace.first());
                    if next.is_some_and(|next| is_completion(next) && next.address == raw.address) {
                        continue;
                    }
                    if !has_completions && !device.ends_with_pending(&entry) {
                        entry.action = Action::FreeCompleted;
                    }
                }
                if entry.action.needs_its_pool() {
                    let stated = self.fields.private_pools.get(&(piece.positions.start + offset));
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
    fn apply(&mut self, cache: &mut Cache, entry: &TraceEntry) {
        if let Some(refusal) = cache.apply(&mut self.journal, entry) {
            self.journal.event(Change::Refusal(Box::new(refusal)));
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
        let origin = if stack == 0 {
            OriginId::default()
        } else {
            let frames = &self.fields.stacks[stack - 1];
            let frames = frames.iter().map(|&frame| self.frame(frame as usize)).collect();
            self.journal.origin("", frames)
        };
        self.origins[stack] = Some(origin);
        origin
    }

    fn frame(&mut self, position: usize) -> Frame {
        *self.frames[position].get_or_insert_with(|| {
            let RawFrame { function, file, line } = self.fields.frames[position];
            let text = |index: u32| self.heap.text(Value::new(Sort::Text, index as usize));
            self.journal.frame(&text(function), &text(file), line)
        })
    }

    fn all_interned(&mut self, mut state: Vec<Held>) -> Vec<Held> {
        for held in &mut state {
            held.entry.origin = self.origin(held.entry.origin);
        }
        state
    }
}
