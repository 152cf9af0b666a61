//! An index of the lowest totals over any events, for a reader that asks after every step.

use std::ops::Range;

use super::Track;
use crate::model::{Bytes, EventId, Totals};

/// A segment tree over the lowest values of `N` of the memory totals of one process on one GPU. It
/// gives what `Track::span` gives many times faster, for `16 * N` bytes an event.
#[derive(Default)]
pub struct LowPoints<const N: usize> {
    /// The first level has each slot's values, and each further level the lower of two below it.
    levels: Vec<Vec<[Bytes; N]>>,
}

impl<const N: usize> LowPoints<N> {
    /// Stands for events that show nothing.
    const NONE: [Bytes; N] = [Bytes::MAX; N];

    fn lower(one: [Bytes; N], other: [Bytes; N]) -> [Bytes; N] {
        std::array::from_fn(|index| one[index].min(other[index]))
    }

    fn push(&mut self, mut low: [Bytes; N]) {
        for level in &mut self.levels {
            level.push(low);
            if !level.len().is_multiple_of(2) {
                return;
            }
            low = Self::lower(level[level.len() - 2], low);
        }
        self.levels.push(vec![low]);
    }

    /// Adds the events that are new since the last call. The track's `Revision` must be the same.
    pub fn catch_up(&mut self, track: &Track, choose: impl Fn(&Totals) -> [Bytes; N]) {
        let known = self.levels.first().map_or(0, Vec::len);
        for shown in track.each_shown(known..track.slots.len()) {
            self.push(shown.map_or(Self::NONE, |span| choose(&span.low)));
        }
    }

    /// Returns the lowest values over these events, if they show any. Call `catch_up` first.
    pub fn over(&self, track: &Track, ids: Range<EventId>) -> Option<[Bytes; N]> {
        let Range { mut start, mut end } = track.slots_of(ids);
        let mut low = Self::NONE;
        for level in &self.levels {
            if start >= end {
                break;
            }
            // What lies between the ends is left to the next level.
            low = Self::lower(low, Self::lower(level[start], level[end - 1]));
            (start, end) = (start.div_ceil(2), end / 2);
        }
        (low != Self::NONE).then_some(low)
    }
}
