//! Reads a recording from start to end into a history, skipping what is damaged.

use std::io::{self, ErrorKind, Read};
use std::sync::mpsc;

use anyhow::{Result, bail};

use super::faults::{ReadFault, note_faults};
use super::reader::{ReadOutcome, Reader};
use super::v2::decoder::{Decoded, Resumption};
use crate::model::{Change, Event, TrackSource};
use crate::store::history::History;

/// The number of decoded frames that may wait, which keeps both threads busy when frames differ in
/// cost.
const FRAMES_AHEAD: usize = 4;

/// Reads a file for its own writer, so a missing end marker is not reported as truncation.
pub(super) fn read_unfinished(input: impl Read) -> io::Result<History> {
    let mut history = History::default();
    let mut reader = Reader::new(input);
    while reader.next_frame(&mut |record| history.apply(record))? {}
    Ok(history)
}

pub fn read(input: impl Read) -> Result<History> {
    let mut history = History::default();
    let mut reader = Reader::new(input);
    // Decoding and indexing each take a good share of the time, so they run side by side.
    let mut faults = std::thread::scope(|scope| {
        let (sender, frames) = mpsc::sync_channel(FRAMES_AHEAD);
        let storing = std::thread::Builder::new().spawn_scoped(scope, || {
            frames.into_iter().try_for_each(|decoded| apply(&mut history, decoded))
        })?;
        let faults = decode(&mut reader, &sender);
        drop(sender);
        // If storing has failed, that is why decoding stopped, so its error comes first.
        storing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        faults
    })?;
    // Version 1 has no end marker, but a trace that finishes records how each process ended.
    let mut infos = history.tracks.iter().map(|track| &track.info);
    if reader.is_version_1()
        && faults.is_empty()
        && infos.any(|info| info.source == TrackSource::Trace && info.ended.is_none())
    {
        faults.push(ReadFault::Cut);
    }
    if let Some(fault) = faults.first()
        && history.tracks.is_empty()
        && history.inventory(None).is_none()
    {
        bail!("{fault}");
    }
    note_faults(&mut history, &faults, reader.unknown());
    Ok(history)
}

/// Sends on what each frame gives. Returns the first damage, and what was wrong with the end.
fn decode(
    reader: &mut Reader<impl Read>,
    frames: &mpsc::SyncSender<Decoded>,
) -> io::Result<Vec<ReadFault>> {
    let send = |decoded| frames.send(decoded).map_err(io::Error::other);
    let mut damage = None;
    let mut expected = 0;
    let outcome = loop {
        let mut decoded = Decoded { records: Vec::with_capacity(expected), ..Decoded::default() };
        let advance = reader.advance(&mut decoded);
        // Small frames of tables come between those of events, so the room shrinks only by halves.
        expected = decoded.records.len().next_power_of_two().max(expected / 2);
        send(decoded)?;
        match advance {
            Ok(ReadOutcome::Frame) => {}
            Ok(ReadOutcome::Damaged(offset)) if reader.is_version_1() => {
                return Ok(vec![ReadFault::Damaged(offset)]);
            }
            Ok(ReadOutcome::Damaged(offset)) => {
                damage = damage.or(Some(ReadFault::Damaged(offset)))
            }
            Ok(ReadOutcome::End) => {
                break reader.has_more().map(|more| more.then_some(ReadFault::Trailing));
            }
            Ok(ReadOutcome::Waiting) if reader.is_version_1() => {
                break reader.has_more().map(|more| more.then_some(ReadFault::Cut));
            }
            Ok(ReadOutcome::Waiting) => break Ok(Some(ReadFault::Cut)),
            Err(error) => break Err(error),
        }
    };
    let end = outcome.or_else(|error| match error.kind() {
        ErrorKind::UnexpectedEof => Ok(Some(ReadFault::Cut)),
        ErrorKind::InvalidData => Ok(Some(ReadFault::Unreadable(error.to_string()))),
        _ => Err(error),
    })?;
    if end == Some(ReadFault::Cut) {
        let mut decoded = Decoded::default();
        reader.decode_cut_frame(&mut decoded);
        send(decoded)?;
    }
    Ok(damage.into_iter().chain(end).collect())
}

fn apply(history: &mut History, decoded: Decoded) -> io::Result<()> {
    history.make_room(&decoded.records)?;
    history.extend(decoded.records);
    for Resumption { track, missed, checkpoint, .. } in decoded.resumptions {
        let Some(track) = history.tracks.get_mut(track as usize) else { continue };
        let time = track.time_at(track.end());
        track.push(Event { time, change: Change::Gap(Some(missed)) });
        checkpoint.restore_into(track);
    }
    Ok(())
}
