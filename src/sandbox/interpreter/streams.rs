//! Streams by name, and which of them are busy.

use std::collections::{BTreeMap, BTreeSet};

use gpumem_core::model::Time;
use gpumem_driver::Handle;
use gpumem_formats::script::DEFAULT;

use super::named::NamedStream;

/// A script's CUDA streams by name, with which of them are busy and which have changed.
pub(super) struct StreamTable {
    by_name: BTreeMap<String, NamedStream>,
    /// How many streams were ever created, so that no number is used twice.
    count: u16,
    /// The streams that were last seen busy, ordered by when their work ends.
    busy: BTreeSet<(Time, String)>,
    changed: BTreeSet<String>,
}

impl StreamTable {
    pub fn new() -> Self {
        Self {
            by_name: BTreeMap::from([(DEFAULT.into(), NamedStream::default())]),
            count: 0,
            busy: BTreeSet::new(),
            changed: BTreeSet::new(),
        }
    }

    pub fn get(&self, name: &str) -> Option<NamedStream> {
        self.by_name.get(name).copied()
    }

    pub fn add(&mut self, name: &str, handle: Handle) {
        self.count = self.count.saturating_add(1);
        let stream = NamedStream { handle, number: self.count, busy_until: Time(0) };
        self.by_name.insert(name.into(), stream);
        self.changed.insert(name.into());
    }

    pub fn remove(&mut self, name: &str) {
        self.set_busy_until(name, Time(0));
        self.by_name.remove(name);
    }

    /// Sets when a stream's work ends, and returns the previous time.
    pub fn set_busy_until(&mut self, name: &str, time: Time) -> Time {
        let Some(stream) = self.by_name.get_mut(name) else { return Time(0) };
        let before = std::mem::replace(&mut stream.busy_until, time);
        self.busy.remove(&(before, name.into()));
        if time > Time(0) {
            self.busy.insert((time, name.into()));
        }
        self.changed.insert(name.into());
        before
    }

    /// Marks one stream, or all, as idle. Returns when the last of their work was due to end.
    pub fn finish(&mut self, only: Option<&str>) -> Time {
        let names: Vec<String> = match only {
            Some(name) => vec![name.into()],
            None => self.busy.iter().map(|(_, name)| name.clone()).collect(),
        };
        names.iter().map(|name| self.set_busy_until(name, Time(0))).max().unwrap_or_default()
    }

    /// Returns the streams that were created, destroyed, given work or became idle since the last
    /// call.
    pub fn take_changed(&mut self, now: Time) -> BTreeSet<String> {
        while self.busy.first().is_some_and(|(ends, _)| *ends <= now) {
            self.changed.extend(self.busy.pop_first().map(|(_, name)| name));
        }
        std::mem::take(&mut self.changed)
    }
}
