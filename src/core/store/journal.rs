//! The writer through which a source builds one track. It interns names and assigns object ids.

use std::num::NonZeroU32;

use super::history::History;
use super::stacks::StackInterner;
use crate::model::{
    Annotation, Change, Event, FastMap, Language, Object, ObjectId, Origin, OriginId, Reading,
    Record, RecordEntry, Sample, StackFrame, Symbol, Time, TrackInfo,
};

/// An unchanged reading is repeated this often, so that a quiet track's period still grows.
const HEARTBEAT: std::time::Duration = std::time::Duration::from_secs(2);

/// Collects the events and samples of one process on one GPU as a source makes them, and interns
/// their names, until they are drained into a `History`.
pub struct Journal {
    /// The time given to the next events.
    pub now: Time,
    track: u32,
    info: TrackInfo,
    symbols: FastMap<Box<str>, Symbol>,
    symbol_count: u32,
    stacks: StackInterner,
    origins: FastMap<Origin, OriginId>,
    next_id: NonZeroU32,
    last_sample: Option<Sample>,
    records: Vec<Record>,
}

impl Journal {
    pub fn new(track: u32, info: TrackInfo) -> Self {
        Self {
            now: Time(0),
            track,
            records: vec![Record { track, entry: RecordEntry::Info(Box::new(info.clone())) }],
            info,
            symbols: FastMap::default(),
            symbol_count: 0,
            stacks: StackInterner::default(),
            origins: FastMap::default(),
            next_id: NonZeroU32::MIN,
            last_sample: None,
        }
    }

    pub fn info(&self) -> &TrackInfo {
        &self.info
    }

    pub fn revise(&mut self, change: impl FnOnce(&mut TrackInfo)) {
        let before = self.info.clone();
        change(&mut self.info);
        if self.info != before {
            self.push(RecordEntry::Info(Box::new(self.info.clone())));
        }
    }

    /// Adds a note about what the track cannot tell, once.
    pub fn note(&mut self, note: &str) {
        if !self.info.notes.iter().any(|known| known == note) {
            self.revise(|info| info.notes.push(note.into()));
        }
    }

    #[inline]
    fn push(&mut self, entry: RecordEntry) {
        self.records.push(Record { track: self.track, entry });
    }

    pub fn drain(&mut self) -> std::vec::Drain<'_, Record> {
        self.records.drain(..)
    }

    /// Returns a history of this one track, for a source that has never drained its records.
    pub fn into_history(self) -> History {
        let mut history = History::default();
        history.extend(self.records);
        history
    }

    /// Returns the records not yet drained, for a source that hands over whole batches.
    pub fn unsent(&mut self) -> &mut Vec<Record> {
        &mut self.records
    }

    pub fn symbol(&mut self, text: &str) -> Symbol {
        if text.is_empty() {
            return Symbol::default();
        }
        if let Some(&symbol) = self.symbols.get(text) {
            return symbol;
        }
        let symbol = self.fresh_symbol(text);
        self.symbols.insert(text.into(), symbol);
        symbol
    }

    /// Defines a new symbol even if the text has one, as for a pool that reuses a destroyed pool's
    /// name.
    pub fn fresh_symbol(&mut self, text: &str) -> Symbol {
        self.push(RecordEntry::Symbol(text.into()));
        self.symbol_count += 1;
        Symbol(self.symbol_count)
    }

    pub fn frame(&mut self, function: &str, file: &str, line: u32) -> StackFrame {
        StackFrame {
            language: Language::of_file(file),
            function: self.symbol(function),
            file: self.symbol(file),
            line,
        }
    }

    /// Interns a call and its stack. `frames` has the innermost first.
    pub fn origin(&mut self, call: &str, frames: Vec<StackFrame>) -> OriginId {
        let stack = self.stacks.intern(&frames, |node| {
            self.records.push(Record { track: self.track, entry: RecordEntry::Stack(node) });
        });
        let origin = Origin { call: self.symbol(call), stack };
        if let Some(&id) = self.origins.get(&origin) {
            return id;
        }
        let id = OriginId(self.origins.len() as u32 + 1);
        self.push(RecordEntry::Origin(origin));
        self.origins.insert(origin, id);
        id
    }

    #[inline]
    pub fn event(&mut self, change: Change) {
        self.push(RecordEntry::Event(Event { time: self.now, change }));
    }

    /// Records a new object, and returns it with its id.
    #[inline]
    pub fn add(&mut self, object: Object) -> Object {
        let object = Object { id: ObjectId(self.next_id), ..object };
        self.next_id = self.next_id.checked_add(1).unwrap_or(NonZeroU32::MIN);
        self.event(Change::Put(object));
        object
    }

    /// Applies `change` to a live object, and records the new version if it differs.
    pub fn update(&mut self, object: &mut Object, change: impl FnOnce(&mut Object)) {
        let before = *object;
        change(object);
        if *object != before {
            self.event(Change::Put(*object));
        }
    }

    #[inline]
    pub fn remove(&mut self, object: &Object) {
        self.free(object, OriginId::default());
    }

    /// Removes an object whose free was seen, with the call and stack that freed it.
    #[inline]
    pub fn free(&mut self, object: &Object, origin: OriginId) {
        self.event(Change::Remove(object.id, origin));
    }

    /// Replaces what is known about a live object.
    pub fn annotate(&mut self, object: &Object, annotation: Annotation) {
        self.push(RecordEntry::Annotation(object.id, Box::new(annotation)));
    }

    /// Records a sample. A reading that repeats the last one is dropped, unless a heartbeat is due.
    pub fn sample(&mut self, time: Time, reading: Reading) {
        if self
            .last_sample
            .is_none_or(|last| last.reading != reading || time - last.time >= HEARTBEAT)
        {
            self.last_sample = Some(Sample { time, reading });
            self.push(RecordEntry::Sample(Box::new(Sample { time, reading })));
        }
    }
}
