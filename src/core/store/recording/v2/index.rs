//! The index of a recording, which locates its tables and checkpoints. The rest of the file is
//! events.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use super::frame::{self, FrameKind, Header, NextFrame};
use super::records::{self, FrameRange, Tag};
use crate::store::recording::input::InputBuffer;
use crate::store::recording::layout::HEADER;

const END_MARKER: u64 = (frame::HEADER + size_of::<u64>()) as u64;

/// Whether a recording has an end marker, was truncated or is still being written.
#[derive(Clone, Copy, PartialEq)]
pub enum FileEnding {
    Marked,
    /// The file was truncated, so the whole records of its last frame are read.
    Cut,
    /// A frame that is still being written is left for later.
    Growing,
}

/// The byte ranges of a recording's tables (names, samples and summaries) and checkpoints, with
/// which a reader can skip events. The ranges are sorted and do not touch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Index {
    pub tables: Vec<Range<u64>>,
    /// The range of each round of checkpoints. A round ends a stretch.
    pub checkpoints: Vec<Range<u64>>,
    /// Where the last stretch ends.
    pub end: u64,
}

impl Index {
    /// Adds the frames that come next in the file.
    pub fn add(&mut self, kind: u8, bytes: Range<u64>) {
        self.end = bytes.end;
        let runs = match FrameKind::from_repr(kind) {
            Some(FrameKind::Tables) => &mut self.tables,
            Some(FrameKind::Checkpoints) => &mut self.checkpoints,
            _ => return,
        };
        match runs.last_mut() {
            Some(last) if last.end == bytes.start => last.end = bytes.end,
            _ => runs.push(bytes),
        }
    }

    /// Returns all runs of frames, in the order of the file.
    pub fn runs(&self) -> Vec<FrameRange> {
        let run = |kind, &Range { start, end }: &Range<u64>| FrameRange {
            kind,
            start,
            length: end - start,
        };
        let tables = self.tables.iter().map(|bytes| run(FrameKind::Tables as u8, bytes));
        let rounds = self.checkpoints.iter().map(|bytes| run(FrameKind::Checkpoints as u8, bytes));
        let mut runs: Vec<_> = tables.chain(rounds).collect();
        runs.sort_by_key(|run| run.start);
        runs
    }

    /// Returns the bytes of a stretch, which lies between two rounds of checkpoints.
    pub fn stretch(&self, number: usize) -> Range<u64> {
        let before = number.checked_sub(1).map(|round| &self.checkpoints[round]);
        let start = before.map_or(HEADER as u64, |round| round.end);
        start..self.checkpoints.get(number).map_or(self.end, |round| round.start)
    }

    /// Reads the index that a finished file's end marker points to, if both are valid.
    pub fn stored(file: &mut (impl Read + Seek), length: u64) -> io::Result<Option<Self>> {
        let Some(marker) = length.checked_sub(END_MARKER) else { return Ok(None) };
        let Some(payload) = payloads(file, marker..length, FrameKind::End)? else {
            return Ok(None);
        };
        let start = payload.try_into().map(u64::from_le_bytes).ok();
        let Some(start) = start.filter(|start| (HEADER as u64..=marker).contains(start)) else {
            return Ok(None);
        };
        let payload = payloads(file, start..marker, FrameKind::Index)?;
        Ok(payload.and_then(|payload| Self::decode(&payload, start)))
    }

    fn decode(mut payload: &[u8], end: u64) -> Option<Self> {
        let mut index = Self { end: HEADER as u64, ..Self::default() };
        while !payload.is_empty() {
            let (tag, body) = records::take(&mut payload)?;
            if tag != Tag::Run as u8 {
                continue;
            }
            let run: FrameRange = postcard::from_bytes(body).ok()?;
            let bytes = run.start..run.start.checked_add(run.length)?;
            if bytes.start < index.end || bytes.end > end {
                return None;
            }
            index.add(run.kind, bytes);
        }
        Some(Self { end, ..index })
    }

    /// Rebuilds the index of a truncated file from its frames' headers. Returns `None` if one is
    /// damaged, or if the file was finished after all.
    pub fn walked(
        file: &mut (impl Read + Seek),
        length: u64,
        ending: FileEnding,
    ) -> io::Result<Option<Self>> {
        let mut index = Self { end: HEADER as u64, ..Self::default() };
        let mut file = BufReader::new(file);
        file.seek(SeekFrom::Start(index.end))?;
        let mut bytes = [0; frame::HEADER];
        while index.end + bytes.len() as u64 <= length {
            file.read_exact(&mut bytes)?;
            let Some(header) = Header::parse(&bytes, index.end) else { return Ok(None) };
            let end = index.end + (bytes.len() + header.length) as u64;
            if header.kind == FrameKind::End as u8 && end <= length {
                return Ok(None);
            }
            if end > length && ending == FileEnding::Growing {
                break;
            }
            index.add(header.kind, index.end..end.min(length));
            file.seek_relative(header.length as i64)?;
        }
        Ok(Some(index))
    }
}

/// Returns an input that reads only these bytes of the file.
pub fn part<F: Read + Seek>(file: &mut F, bytes: Range<u64>) -> io::Result<InputBuffer<impl Read>> {
    file.seek(SeekFrom::Start(bytes.start))?;
    Ok(InputBuffer::new(BufReader::new(file.take(bytes.end - bytes.start)), bytes.start))
}

/// Joins the payloads in these bytes, if all are valid frames of this kind.
fn payloads(
    file: &mut (impl Read + Seek),
    bytes: Range<u64>,
    kind: FrameKind,
) -> io::Result<Option<Vec<u8>>> {
    let mut input = part(file, bytes.clone())?;
    let mut joined = Vec::new();
    while input.offset() < bytes.end {
        if !matches!(frame::next(&mut input)?, NextFrame::Frame(found) if found == kind as u8) {
            return Ok(None);
        }
        joined.extend(frame::payload(&input));
        input.consume_all();
    }
    Ok(Some(joined))
}
