//! A table with a value for each event that a track has in memory.

use std::ops::{Index, IndexMut};

use super::track::Track;
use crate::model::EventId;

/// Maps event ids to values as compactly as a vector would. Evicted events take no room.
#[derive(Clone, Debug)]
pub struct EventMap<T> {
    /// The first id of each run of consecutive ids, and the index of its value.
    runs: Vec<(EventId, usize)>,
    values: Vec<T>,
    end: EventId,
}

impl<T> Default for EventMap<T> {
    fn default() -> Self {
        Self { runs: Vec::new(), values: Vec::new(), end: EventId::FIRST }
    }
}

impl<T> EventMap<T> {
    /// Creates a map with the same value for each event that the track has in memory.
    pub fn filled(track: &Track, value: T) -> Self
    where
        T: Clone,
    {
        let mut map = Self::default();
        for (first, slots) in track.pages.resident(track.all()) {
            map.runs.push((first, map.values.len()));
            map.values.resize(map.values.len() + slots.len(), value.clone());
            map.end = first + slots.len() as u64;
        }
        map
    }

    /// Returns the id after the last one that has a value.
    pub fn end(&self) -> EventId {
        self.end
    }

    /// Adds a value. Ids must come in rising order.
    #[inline]
    pub fn push(&mut self, id: EventId, value: T) {
        if id != self.end || self.runs.is_empty() {
            self.runs.push((id, self.values.len()));
        }
        self.values.push(value);
        self.end = id + 1;
    }

    #[inline]
    fn index_of(&self, id: EventId) -> Option<usize> {
        // Most maps have one run.
        let is_in_last = self.runs.last()?.0 <= id;
        let next = if is_in_last {
            self.runs.len()
        } else {
            self.runs.partition_point(|&(first, _)| first <= id)
        };
        let &(first, start) = self.runs[..next].last()?;
        let end = self.runs.get(next).map_or(self.values.len(), |&(_, start)| start);
        (id - first < (end - start) as u64).then(|| start + (id - first) as usize)
    }

    #[inline]
    pub fn get(&self, id: EventId) -> Option<&T> {
        Some(&self.values[self.index_of(id)?])
    }
}

impl<T> Index<EventId> for EventMap<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: EventId) -> &T {
        self.get(id).expect("the id was pushed")
    }
}

impl<T> IndexMut<EventId> for EventMap<T> {
    #[inline]
    fn index_mut(&mut self, id: EventId) -> &mut T {
        let index = self.index_of(id).expect("the id was pushed");
        &mut self.values[index]
    }
}
