//! Turns one device's part of a snapshot into a track.

use std::collections::{BTreeMap, VecDeque};

use super::cache::Cache;
use super::entry::{Action, Held, PoolId, TraceEntry};
use super::fields::{Fields, RawEntry, RawFrame};
use super::pickle::{Heap, Value};
use super::pinned::Pinned;
use super::undo::undo;
use crate::model::{Address, Change, Entry, FastMap, OriginId, Time};
use crate::store::{History, Journal};

/// Records go to the history after this many entries, so that the journal stays small.
const BATCH: usize = 1024;
/// Bounds the search of the final state, which may be made for every free.
const LONGEST_SEARCH: usize = 1024;
const NANOS_PER_MICRO: u64 = 1000;

/// Until a journal has interned it, an origin is a stack's number in `Fields`.
#[derive(Default)]
pub struct Memory {
    /// The trace, as positions among the entries.
    pub trace: Vec<u32>,
    /// The state when the snapshot was taken.
    pub last: Vec<Held>,
}

#[derive(Default)]
pub struct Device {
    pub own: Memory,
    /// Pinned memory, which PyTorch records from 2.16 on, and only if asked to.
    pub host: Memory,
}

impl Memory {
    fn ends_with_pending(&self, free: &TraceEntry) -> bool {
        let mut searched = self.last.iter().take(LONGEST_SEARCH);
        searched.any(|held| held.pending && held.entry.extent == free.extent)
    }
}

/// With `context="all"` a free has the stack that freed the block; otherwise, the one that made it.
fn frees_have_own_stacks(trace: impl Iterator<Item = TraceEntry>) -> bool {
    /// Enough for a few iterations' worth of blocks to come and go.
    const ENTRIES_COMPARED: usize = 10_000;
    let mut made_at = FastMap::default();
    for entry in trace.take(ENTRIES_COMPARED) {
        if entry.action == Action::Alloc {
            made_at.insert(entry.extent.start, entry.origin);
        } else if entry.action == Action::FreeRequested
            && made_at.get(&entry.extent.start).is_some_and(|&origin| origin != entry.origin)
        {
            return true;
        }
    }
    false
}

pub struct Importer<'a> {
    journal: Journal,
    history: &'a mut History,
    heap: &'a Heap,
    fields: &'a Fields,
    /// By stack number, for the stacks that the journal has interned.
    origins: Vec<Option<OriginId>>,
    pinned: Pinned,
    /// The entries of the host's trace that the device's has yet to reach.
    later_on_host: VecDeque<&'a RawEntry>,
}

impl<'a> Importer<'a> {
    pub fn new(
        journal: Journal,
        history: &'a mut History,
        heap: &'a Heap,
        fields: &'a Fields,
    ) -> Self {
        Self {
            journal,
            history,
            heap,
            fields,
            origins: vec![None; fields.stacks.len() + 1],
            pinned: Pinned::default(),
            later_on_host: VecDeque::new(),
        }
    }

    pub fn run(mut self, Device { own: device, host }: &'a Device, conf: &str) {
        let is_timed = self.trace(device).any(|raw| raw.time_us > 0);
        let starts = [device, host].map(|memory| self.trace(memory).next().map(|raw| raw.time_us));
        self.set_clock(starts.into_iter().flatten().min().unwrap_or(0));
        let mut cache = Cache::new(&mut self.journal, conf);
        let has_own_stacks = frees_have_own_stacks(self.trace(device).filter_map(RawEntry::entry));
        if !has_own_stacks {
            cache.expect_stacks_of_births();
        }
        if !host.last.is_empty() || !host.trace.is_empty() {
            self.journal.revise(|info| info.covers.host = true);
            self.later_on_host = self.trace(host).collect();
        }

        let first = [device, host].map(|memory| self.first_state(memory, has_own_stacks));
        if first.iter().any(|held| !held.is_empty()) {
            self.begin_from(&mut cache, &first, device.trace.len());
        }
        if !is_timed && !device.trace.is_empty() {
            self.journal
                .note("This PyTorch recorded no times, so events are shown a microsecond apart.");
        }
        self.follow_trace(&mut cache, device, is_timed);
        self.follow_host_until(u64::MAX);
        let last = self.all_interned(&device.last);
        if cache.reconcile(&mut self.journal, &last) {
            self.journal.event(Change::Gap(None));
            self.journal
                .note("The trace lacks some kinds of event, so only the final state is exact.");
        }
        self.history.extend(self.journal.drain());
    }

    fn trace(&self, device: &'a Memory) -> impl DoubleEndedIterator<Item = &'a RawEntry> + use<'a> {
        let entries = &self.fields.entries;
        device.trace.iter().map(|&position| &entries[position as usize])
    }

    #[inline]
    fn set_clock(&mut self, micros: u64) {
        self.journal.now = Time(micros.saturating_mul(NANOS_PER_MICRO));
    }

    fn first_state(&mut self, device: &'a Memory, has_own_stacks: bool) -> Vec<Held> {
        let entries = || self.trace(device).filter_map(RawEntry::entry);
        // A block from before the trace is known only by its free, whose stack may not be its own.
        let without_stack_of_free = |entry: TraceEntry| match entry.action {
            Action::FreeRequested | Action::FreeCompleted if has_own_stacks => {
                TraceEntry { origin: OriginId::default(), ..entry }
            }
            _ => entry,
        };
        let first = undo(&device.last, entries().map(without_stack_of_free));
        self.all_interned(&first)
    }

    fn begin_from(&mut self, cache: &mut Cache, [first, on_host]: &[Vec<Held>; 2], entries: usize) {
        self.history.extend(self.journal.drain());
        cache.reconcile(&mut self.journal, first);
        for held in on_host {
            self.pinned.apply(&mut self.journal, &held.entry);
        }
        // The baseline says how many events it has, so it is made after them and stored before.
        let records: Vec<_> = self.journal.drain().collect();
        let events = records.iter().filter(|record| matches!(record.entry, Entry::Event(_)));
        self.journal.event(Change::Baseline(events.count() as u32));
        self.history.extend(self.journal.drain().chain(records));
        let note = if entries <= 1 {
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
            let Some(entry) = raw.entry() else { continue };
            self.set_clock(raw.time_us);
            let entry = self.interned(entry);
            self.pinned.apply(&mut self.journal, &entry);
        }
    }

    /// Older entries have no pool, so a segment's is known only if it lasts to the final state.
    /// These are the pools of such segments, by the positions of the entries that made them.
    fn final_pools(&self, device: &'a Memory) -> FastMap<usize, PoolId> {
        let is_private = |held: &&Held| {
            held.entry.action != Action::Alloc && held.entry.pool != PoolId::default()
        };
        let private = device.last.iter().filter(is_private);
        let mut unmet: BTreeMap<_, _> =
            private.map(|held| (held.entry.extent.start, held.entry)).collect();
        let mut pools = FastMap::default();
        for (raw, index) in self.trace(device).rev().zip((0..device.trace.len()).rev()) {
            let start = Address(raw.address);
            let last = match raw.action {
                _ if unmet.is_empty() => break,
                Some(Action::SegmentAlloc) => unmet.remove(&start),
                // An expandable segment is mapped piece by piece, and keeps its addresses.
                Some(Action::SegmentMap) => unmet.range(..=start).next_back().map(|(_, run)| *run),
                _ => None,
            };
            pools.extend(last.filter(|it| it.extent.contains(start)).map(|it| (index, it.pool)));
        }
        pools
    }

    fn follow_trace(&mut self, cache: &mut Cache, device: &'a Memory, is_timed: bool) {
        let is_completion = |raw: &RawEntry| raw.action == Some(Action::FreeCompleted);
        // `skip_actions` can drop the completions, and then the request is all that there is of a
        // free.
        let has_completions = self.trace(device).any(is_completion);
        let final_pools = self.final_pools(device);
        let mut trace = self.trace(device).enumerate().peekable();
        while let Some((index, raw)) = trace.next() {
            let Some(mut entry) = raw.entry() else { continue };
            if entry.action == Action::FreeRequested {
                let completes_at_once = trace
                    .peek()
                    .is_some_and(|(_, next)| is_completion(next) && next.address == raw.address);
                if completes_at_once {
                    continue;
                }
                if !has_completions && !device.ends_with_pending(&entry) {
                    entry.action = Action::FreeCompleted;
                }
            }
            if entry.action.needs_its_pool() {
                let stated = self.fields.private_pools.get(&device.trace[index]);
                entry.pool = stated.or(final_pools.get(&index)).copied().unwrap_or_default();
            }
            self.follow_host_until(raw.time_us);
            self.set_clock(if is_timed { raw.time_us } else { index as u64 });
            let entry = self.interned(entry);
            if let Some(refusal) = cache.apply(&mut self.journal, &entry) {
                self.journal.event(Change::Refusal(Box::new(refusal)));
            }
            if index.is_multiple_of(BATCH) {
                self.history.extend(self.journal.drain());
            }
        }
    }

    #[inline]
    fn interned(&mut self, entry: TraceEntry) -> TraceEntry {
        let stack = entry.origin.0 as usize;
        let origin = match self.origins[stack] {
            Some(origin) => origin,
            None => self.intern(stack),
        };
        TraceEntry { origin, ..entry }
    }

    fn intern(&mut self, stack: usize) -> OriginId {
        let origin = if stack == 0 {
            OriginId::default()
        } else {
            let text = |number| self.heap.text(Value::Text(number));
            let frames = self.fields.stacks[stack - 1].iter().map(|&frame| {
                let RawFrame { function, file, line } = self.fields.frames[frame as usize];
                self.journal.frame(text(function), text(file), line)
            });
            let frames = frames.collect();
            self.journal.origin("", frames)
        };
        self.origins[stack] = Some(origin);
        origin
    }

    fn all_interned(&mut self, state: &[Held]) -> Vec<Held> {
        state.iter().map(|held| Held { entry: self.interned(held.entry), ..*held }).collect()
    }
}
