//! All tracks of a session or a file, built from one stream of records.

use std::io;

use super::series::push_census;
use super::track::Track;
use crate::model::{Census, Entry, Record, Time};

/// The tracks of a session or a file, with the censuses of the GPUs that they ran on.
#[derive(Clone, Debug)]
pub struct History {
    pub tracks: Vec<Track>,
    censuses: Vec<Census>,
    /// For all the long tracks together, and the least that each of them gets.
    most_events: usize,
    least_share: usize,
    /// What each gets at present.
    share: usize,
}

impl Default for History {
    fn default() -> Self {
        Self::bounded(Self::MOST_EVENTS)
    }
}

impl History {
    /// About 4 GiB of memory.
    pub const MOST_EVENTS: usize = 50_000_000;

    /// Beyond `most_events` in a track, its older half is evicted, but for what retention spares.
    pub fn bounded(most_events: usize) -> Self {
        Self::shared(most_events, most_events)
    }

    /// As `bounded`, but the tracks that have more than `least_share` divide the bound among them.
    pub fn shared(most_events: usize, least_share: usize) -> Self {
        Self {
            tracks: Vec::new(),
            censuses: Vec::new(),
            most_events,
            least_share,
            share: most_events,
        }
    }

    fn divide_again(&mut self) {
        let is_long = |track: &&Track| track.slots.len() >= self.least_share || track.evicted > 0;
        let long = self.tracks.iter().filter(is_long).count();
        self.share = (self.most_events / long.max(1)).max(self.least_share);
    }

    /// Records for a track that was never opened are ignored.
    #[inline]
    pub fn apply(&mut self, record: Record) {
        let index = record.track as usize;
        if index == self.tracks.len() && matches!(record.entry, Entry::Info(_)) {
            self.tracks.push(Track::default());
        }
        match (record.entry, self.tracks.get_mut(index)) {
            (Entry::Event(event), Some(track)) => {
                track.push(event);
                if track.slots.len() - track.slots_before_newest > self.share {
                    track.evict(self.share);
                } else if track.slots.len() == self.least_share {
                    self.divide_again();
                }
            }
            (Entry::Info(info), Some(track)) => track.info = *info,
            (Entry::Symbol(text), Some(track)) => {
                track.names.add_symbol(&text);
            }
            (Entry::Stack(node), Some(track)) => track.names.add_stack(node),
            (Entry::Annotation(id, annotation), Some(track)) => {
                track.annotations.insert(id, *annotation);
            }
            (Entry::Thinned(events, counts), Some(track)) => {
                track.evicted = track.evicted.saturating_add(events);
                track.restore(&counts);
            }
            (Entry::Origin(origin), Some(track)) => track.names.add_origin(origin),
            (Entry::Sample(sample), Some(track)) => track.push_sample(*sample),
            (Entry::Census(census), _) => push_census(&mut self.censuses, *census),
            _ => {}
        }
    }

    /// For a reader, before it applies these. A file can hold more events than this process may.
    pub(super) fn make_room(&mut self, records: &[Record]) -> io::Result<()> {
        for run in records.chunk_by(|a, b| a.track == b.track) {
            if let Some(track) = self.tracks.get_mut(run[0].track as usize)
                && !track.make_room(run.len())
            {
                let problem = format!(
                    "there is no memory for more than {} of its events. `open` and `explain` need \
                     little for a recording that is not gzipped or piped, without --whole",
                    track.slots.len()
                );
                return Err(io::Error::new(io::ErrorKind::OutOfMemory, problem));
            }
        }
        Ok(())
    }

    pub fn extend(&mut self, records: impl IntoIterator<Item = Record>) {
        for record in records {
            self.apply(record);
        }
    }

    /// Adds another file's tracks, as when several ranks open together.
    pub fn append(&mut self, other: Self) {
        self.tracks.extend(other.tracks);
        if self.censuses.is_empty() {
            self.censuses = other.censuses;
        }
    }

    /// In order of time. Each is in force until the next.
    pub fn censuses(&self) -> &[Census] {
        &self.censuses
    }

    /// The census in force at `time`; with no time, the latest.
    pub fn census(&self, time: Option<Time>) -> Option<&Census> {
        let known =
            self.censuses.partition_point(|census| time.is_none_or(|time| census.time <= time));
        // Before the first, that one stands in.
        self.censuses.get(known.saturating_sub(1))
    }

    /// Records that rebuild this history.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let of_tracks = self.tracks.iter().zip(0..).flat_map(|(track, number)| {
            let annotations = track
                .annotations()
                .map(|(id, annotation)| Entry::Annotation(id, Box::new(annotation.clone())));
            let thinned = Some(track.evicted)
                .filter(|&events| events > 0)
                .map(|events| Entry::Thinned(events, Box::new(track.counts())));
            std::iter::once(Entry::Info(Box::new(track.info.clone())))
                .chain(track.names.symbols().iter().cloned().map(Entry::Symbol))
                .chain(track.names.stacks().iter().copied().map(Entry::Stack))
                .chain(track.names.origins().iter().copied().map(Entry::Origin))
                .chain(track.slots.iter().cloned().map(Entry::Event))
                .chain(thinned)
                .chain(annotations)
                .chain(track.samples().iter().map(|&sample| Entry::Sample(Box::new(sample))))
                .map(move |entry| Record { track: number, entry })
        });
        let censuses = self.censuses.iter().map(|census| Entry::Census(Box::new(census.clone())));
        of_tracks.chain(censuses.map(|entry| Record { track: 0, entry }))
    }
}
