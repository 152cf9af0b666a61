//! Opens a long recording through its index, and decodes only the stretches that hold what is kept
//! in detail.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use super::budget::EventBudget;
use super::faults::{ReadFault, note_faults};
use super::layout::{self, HEADER};
use super::loader::PageLoader;
use super::plan::{self, StretchPlan};
use super::reader::Reader;
use super::summary::Summary;
use super::v2::decoder::{Decoded, Decoder, Resumption};
use super::v2::frame::{self, FrameKind, NextFrame};
use super::v2::index::{self, FileEnding, Index};
use super::v2::records::SMALLEST_EVENT;
use crate::model::{EventId, Record, RecordEntry};
use crate::store::history::History;
use crate::store::track::{StoredAt, Track};

/// Why a recording cannot be read selectively through its index.
#[derive(derive_more::From)]
pub(super) enum InPlaceError {
    /// The file is small, of another kind or version, or damaged, so it must be read from its
    /// start.
    Unsuited,
    #[from]
    Failed(io::Error),
}

/// Turns `Unsuited` into `None`, so that the caller can fall back to reading from the start.
pub(super) fn if_suited<T>(outcome: Result<T, InPlaceError>) -> io::Result<Option<T>> {
    match outcome {
        Ok(found) => Ok(Some(found)),
        Err(InPlaceError::Unsuited) => Ok(None),
        Err(InPlaceError::Failed(error)) => Err(error),
    }
}

/// A request to read only one `Track` of a recording.
#[derive(Clone, Copy)]
pub(super) struct TrackSelection<'a> {
    track: u32,
    detail: Detail<'a>,
}

/// Which events of a long track to keep in memory when it is read again.
#[derive(Clone, Copy)]
pub enum Detail<'a> {
    /// Those that the retention policy keeps, and those around these positions too.
    Around(&'a [EventId]),
    /// Only those between these two positions, as a search needs them.
    Between(EventId, EventId),
}

/// Reads the parts of a long recording that fit the budget. `None` means that the file must be read
/// from its start, which also deals with damage.
pub fn read_in_place(file: impl Read + Seek, budget: EventBudget) -> io::Result<Option<History>> {
    let opened = IndexedFile::if_long(file, budget, FileEnding::Cut);
    if_suited(opened.and_then(|mut opened| opened.read(budget, None)))
}

/// Opens a recording that may still be growing. Returns its history so far, read in place if it is
/// long and otherwise empty, and a reader for the rest.
pub fn catch_up<F: Read + Seek>(
    mut file: F,
    budget: EventBudget,
) -> io::Result<(History, Reader<F>)> {
    let opened = IndexedFile::if_long(&mut file, budget, FileEnding::Growing);
    let so_far = opened.and_then(|mut opened| {
        let history = opened.read(budget, None)?;
        Ok((history, opened.index.end, opened.decoder))
    });
    let Some((history, offset, decoder)) = if_suited(so_far)? else {
        file.rewind()?;
        return Ok((History::default(), Reader::new(file)));
    };
    file.seek(SeekFrom::Start(offset))?;
    Ok((history, Reader::resume(file, offset, decoder)))
}

impl StoredAt {
    /// Reads the track again with the whole budget. Returns `None` if the file is damaged there, or
    /// no longer has such a track.
    pub fn read(
        &self,
        file: impl Read + Seek,
        budget: EventBudget,
        detail: Detail,
    ) -> io::Result<Option<Track>> {
        let focus = Some(TrackSelection { track: self.track, detail });
        let opened = IndexedFile::new(file, FileEnding::Cut);
        let history = if_suited(opened.and_then(|mut opened| opened.read(budget, focus)))?;
        let track = history.and_then(|history| history.tracks.into_iter().nth(self.track as usize));
        Ok(track.map(|mut track| {
            track.stored_at = (track.evicted > 0).then(|| self.clone());
            track
        }))
    }
}

/// A long recording with its index, and the history that is being read from selected parts of it.
pub(super) struct IndexedFile<F> {
    file: F,
    index: Index,
    ending: FileEnding,
    decoder: Decoder,
    history: History,
    /// Each track's summaries, until the plan is made.
    summaries: Vec<Vec<Summary>>,
    /// A loader for each track that is too long to be read whole.
    loaders: BTreeMap<u32, PageLoader>,
}

impl<F: Read + Seek> IndexedFile<F> {
    fn if_long(
        mut file: F,
        budget: EventBudget,
        unmarked: FileEnding,
    ) -> Result<Self, InPlaceError> {
        if file.seek(SeekFrom::End(0))? / SMALLEST_EVENT <= budget.whole_up_to as u64 {
            return Err(InPlaceError::Unsuited);
        }
        Self::new(file, unmarked)
    }

    /// Reads or rebuilds the file's index. `unmarked` says how to treat a file with no end marker.
    fn new(mut file: F, unmarked: FileEnding) -> Result<Self, InPlaceError> {
        let length = file.seek(SeekFrom::End(0))?;
        file.rewind()?;
        let mut header = Vec::new();
        (&mut file).take(HEADER as u64).read_to_end(&mut header)?;
        if header != layout::header() {
            return Err(InPlaceError::Unsuited);
        }
        if let Some(index) = Index::stored(&mut file, length)? {
            return Ok(Self::indexed(file, index, FileEnding::Marked));
        }
        let index = Index::walked(&mut file, length, unmarked)?.ok_or(InPlaceError::Unsuited)?;
        Ok(Self::indexed(file, index, unmarked))
    }

    pub fn indexed(file: F, index: Index, ending: FileEnding) -> Self {
        Self {
            file,
            index,
            ending,
            decoder: Decoder::default(),
            history: History::default(),
            summaries: Vec::new(),
            loaders: BTreeMap::new(),
        }
    }

    pub fn read(
        &mut self,
        budget: EventBudget,
        focus: Option<TrackSelection>,
    ) -> Result<History, InPlaceError> {
        self.read_tables(focus)?;
        for (stretch, work) in self.plan(budget, focus)?.into_iter().enumerate() {
            self.read_stretch(stretch, work)?;
        }
        let mut history = std::mem::take(&mut self.history);
        for (track, loader) in std::mem::take(&mut self.loaders) {
            loader.finish(&mut history.tracks[track as usize]);
        }
        let faults: &[ReadFault] =
            if self.ending == FileEnding::Cut { &[ReadFault::Cut] } else { &[] };
        note_faults(&mut history, faults, self.decoder.unknown);
        Ok(history)
    }

    fn read_tables(&mut self, focus: Option<TrackSelection>) -> Result<(), InPlaceError> {
        // Tracks open in order, so those before the one in focus are needed for its number.
        let is_wanted = |track| focus.is_none_or(|focus| track <= focus.track);
        let mut runs = std::mem::take(&mut self.index.tables);
        let last_run = runs.pop();
        for run in runs {
            self.read_frames(run, FrameKind::Tables, is_wanted)?;
        }
        let known: Vec<usize> = self.summaries.iter().map(Vec::len).collect();
        if let Some(run) = last_run {
            self.read_frames(run, FrameKind::Tables, is_wanted)?;
        }
        if self.ending != FileEnding::Marked {
            // The last summaries were written ahead of their events, which may be missing.
            let last_stretch = self.index.checkpoints.len() as u64;
            for (track, summaries) in self.summaries.iter_mut().enumerate() {
                let latest = summaries.split_off(known.get(track).copied().unwrap_or(0));
                summaries.extend(latest.into_iter().filter(|it| it.stretch != last_stretch));
            }
        }
        Ok(())
    }

    fn plan(
        &mut self,
        budget: EventBudget,
        focus: Option<TrackSelection>,
    ) -> Result<Vec<StretchPlan>, InPlaceError> {
        let mut tracks: Vec<_> = (0u32..).zip(std::mem::take(&mut self.summaries)).collect();
        tracks.retain(|&(track, _)| focus.is_none_or(|focus| track == focus.track));
        let counts: Vec<u64> = tracks.iter().map(|(_, all)| plan::event_count(all)).collect();
        let is_long =
            counts.iter().copied().fold(0, u64::saturating_add) > budget.whole_up_to as u64;
        let sharers = counts.iter().filter(|&&count| count > budget.min_share as u64).count();
        let share = budget.shared_by(sharers);
        let mut plan = Vec::new();
        plan.resize_with(self.index.checkpoints.len() + 1, StretchPlan::default);
        for ((track, summaries), count) in tracks.into_iter().zip(counts) {
            let is_spared = budget.keeps_scripts
                && self.history.tracks[track as usize].info.covers.advances_by_command();
            let windows = (is_long && count > share.whole_up_to as u64 && !is_spared).then(|| {
                match focus.map_or(Detail::Around(&[]), |it| it.detail) {
                    Detail::Around(viewed) => {
                        plan::landmarks(&summaries, viewed).windows(share.kept)
                    }
                    Detail::Between(start, end) => plan::windows_between(&summaries, start, end),
                }
            });
            plan::add_track(&mut plan, track, &summaries, windows.as_deref())
                .ok_or(InPlaceError::Unsuited)?;
            if let Some(windows) = windows {
                let page_events = share.page_events(plan::source_event_count(&summaries));
                self.loaders.insert(track, PageLoader::new(windows, page_events));
            }
        }
        if self.loaders.is_empty() && focus.is_none() {
            return Err(InPlaceError::Unsuited);
        }
        Ok(plan)
    }

    fn read_stretch(&mut self, stretch: usize, work: StretchPlan) -> Result<(), InPlaceError> {
        let StretchPlan { decoded, skipped, resumed } = work;
        for (track, summary) in skipped {
            let loader = self.loaders.get_mut(&track).ok_or(InPlaceError::Unsuited)?;
            loader.skip(summary, &mut self.history.tracks[track as usize]);
        }
        if !decoded.is_empty() {
            let events = self.index.stretch(stretch);
            self.read_frames(events, FrameKind::Events, |track| decoded.contains(&track))?;
        }
        if !resumed.is_empty() {
            let round = self.index.checkpoints[stretch].clone();
            self.read_frames(round, FrameKind::Checkpoints, |track| resumed.contains(&track))?;
        }
        Ok(())
    }

    /// Applies the frames of one kind among these bytes.
    fn read_frames(
        &mut self,
        bytes: Range<u64>,
        kind: FrameKind,
        wanted: impl Fn(u32) -> bool,
    ) -> Result<(), InPlaceError> {
        let may_be_cut = self.ending == FileEnding::Cut && bytes.end == self.index.end;
        let mut input = index::part(&mut self.file, bytes.clone())?;
        let mut decoded = Decoded::default();
        let mut is_whole = true;
        while is_whole && input.offset() < bytes.end {
            let found = match frame::next(&mut input)? {
                NextFrame::Frame(found) => found,
                NextFrame::Waiting if may_be_cut => {
                    is_whole = false;
                    frame::truncated_kind(&input).ok_or(InPlaceError::Unsuited)?
                }
                NextFrame::Waiting | NextFrame::Damaged => return Err(InPlaceError::Unsuited),
            };
            // The decoder counts the frames that it does not know.
            if found == kind as u8 || FrameKind::from_repr(found).is_none() {
                let payload = frame::payload(&input);
                let outcome = self.decoder.decode(found, payload, &wanted, &mut decoded);
                if self.decoder.has_missed || is_whole && outcome.is_none() {
                    return Err(InPlaceError::Unsuited);
                }
                self.history.make_room(&decoded.records)?;
                apply(&mut decoded, &mut self.history, &mut self.summaries, &mut self.loaders);
            }
            input.consume_all();
        }
        Ok(())
    }
}

fn apply(
    decoded: &mut Decoded,
    history: &mut History,
    summaries: &mut Vec<Vec<Summary>>,
    loaders: &mut BTreeMap<u32, PageLoader>,
) {
    for Record { track, entry } in decoded.records.drain(..) {
        match (loaders.get_mut(&track), entry) {
            (_, RecordEntry::Output(_) | RecordEntry::Exit(_)) => {}
            (Some(loader), entry) => loader.take(entry, &mut history.tracks[track as usize]),
            (None, entry) => history.apply(Record { track, entry }),
        }
    }
    summaries.resize_with(history.tracks.len(), Vec::new);
    for (track, summary) in decoded.summaries.drain(..) {
        if let Some(summaries) = summaries.get_mut(track as usize) {
            summaries.push(summary);
        }
    }
    for Resumption { track, position, checkpoint, .. } in decoded.resumptions.drain(..) {
        if let Some(loader) = loaders.get_mut(&track) {
            loader.resume(position, checkpoint);
        }
    }
}
