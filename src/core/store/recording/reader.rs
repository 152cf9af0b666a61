//! Reads a recording of any version from its start, frame by frame.

use std::io::{self, BufReader, Read};

use super::faults::ReadFault;
use super::input::InputBuffer;
use super::layout::{HEADER, LARGEST_FRAME, MAGIC, VERSION};
use super::v1;
use super::v2::decoder::{Decoded, Decoder, UnknownCounts};
use super::v2::frame::{self, FrameKind, NextFrame};
use crate::model::Record;

/// The format version of the recording being read, with its decoder.
enum VersionDecoder {
    /// The header has yet to come.
    Unread,
    One(v1::Decoder),
    Two(Box<Decoder>),
}

/// The result of an attempt to read a recording's next frame, which is a checksummed batch of
/// records.
#[derive(Clone, Copy)]
pub(super) enum ReadOutcome {
    Frame,
    /// The file is damaged at this offset. In version 2, reading can continue after it.
    Damaged(u64),
    /// No whole frame is there yet.
    Waiting,
    End,
}

/// Reads a recording, also one that is still growing.
pub struct Reader<R: Read> {
    input: InputBuffer<BufReader<R>>,
    version: VersionDecoder,
    has_ended: bool,
}

fn invalid(problem: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.to_string())
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Self {
        let input = InputBuffer::new(BufReader::new(input), 0);
        Self { input, version: VersionDecoder::Unread, has_ended: false }
    }

    /// Continues where `decoder` left off. `input` must be at `offset`, between two frames.
    pub(super) fn resume(input: R, offset: u64, decoder: Decoder) -> Self {
        let input = InputBuffer::new(BufReader::new(input), offset);
        Self { input, version: VersionDecoder::Two(decoder.into()), has_ended: false }
    }

    /// Passes on the next frame's records, of which there may be none. False means that no whole
    /// frame is there yet, or that the recording has ended. Damage is an error.
    pub fn next_frame(&mut self, sink: &mut impl FnMut(Record)) -> io::Result<bool> {
        let mut decoded = Decoded::default();
        let advance = self.advance(&mut decoded)?;
        for record in decoded.records {
            sink(record);
        }
        match advance {
            ReadOutcome::Frame => Ok(true),
            ReadOutcome::Waiting | ReadOutcome::End => Ok(false),
            ReadOutcome::Damaged(offset) => Err(invalid(ReadFault::Damaged(offset))),
        }
    }

    /// Returns how much has been skipped so far because a later release wrote it.
    pub fn unknown(&self) -> UnknownCounts {
        match &self.version {
            VersionDecoder::Two(decoder) => decoder.unknown,
            _ => UnknownCounts::default(),
        }
    }

    /// Returns whether the file is in version 1, which has no end marker and cannot be read past
    /// damage.
    pub(super) fn is_version_1(&self) -> bool {
        matches!(self.version, VersionDecoder::One(_))
    }

    pub(super) fn advance(&mut self, output: &mut Decoded) -> io::Result<ReadOutcome> {
        if matches!(self.version, VersionDecoder::Unread) && self.input.fill(HEADER)? {
            self.version = version(self.input.buffered())?;
            self.input.consume_all();
        }
        let advance = match &mut self.version {
            _ if self.has_ended => ReadOutcome::End,
            VersionDecoder::Unread => ReadOutcome::Waiting,
            VersionDecoder::One(decoder) => advance_1(&mut self.input, decoder, output)?,
            VersionDecoder::Two(decoder) => advance_2(&mut self.input, decoder, output)?,
        };
        self.has_ended = matches!(advance, ReadOutcome::End);
        Ok(advance)
    }

    /// Returns whether there are bytes after the last whole frame.
    pub(super) fn has_more(&mut self) -> io::Result<bool> {
        self.input.fill(1)
    }

    /// Decodes the whole records of a last frame that was cut off.
    pub(super) fn decode_cut_frame(&mut self, output: &mut Decoded) {
        match &mut self.version {
            VersionDecoder::Unread => {}
            VersionDecoder::One(decoder) => {
                let payload = self.input.buffered().get(v1::FRAME_HEADER..).unwrap_or_default();
                decoder.decode(payload, &mut output.records);
            }
            VersionDecoder::Two(decoder) => {
                if let Some(kind) = frame::truncated_kind(&self.input) {
                    decoder.decode(kind, frame::payload(&self.input), |_| true, output);
                }
            }
        }
    }
}

fn version(header: &[u8]) -> io::Result<VersionDecoder> {
    let number = header.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk);
    match number.copied().map(u16::from_le_bytes) {
        None | Some(0) => Err(invalid("this is not a gpumem-tui recording")),
        Some(1) => Ok(VersionDecoder::One(v1::Decoder::default())),
        Some(VERSION) => Ok(VersionDecoder::Two(Box::default())),
        Some(later) => Err(invalid(format!("recording format {later} needs a newer gpumem-tui"))),
    }
}

fn advance_1(
    input: &mut InputBuffer<impl Read>,
    decoder: &mut v1::Decoder,
    output: &mut Decoded,
) -> io::Result<ReadOutcome> {
    if !input.fill(v1::FRAME_HEADER)? {
        return Ok(ReadOutcome::Waiting);
    }
    let (words, _) = input.buffered().as_chunks();
    let length = u32::from_le_bytes(words[0]) as usize;
    let checksum = u32::from_le_bytes(words[1]);
    if length > LARGEST_FRAME {
        return Ok(ReadOutcome::Damaged(input.offset()));
    }
    if !input.fill(v1::FRAME_HEADER + length)? {
        return Ok(ReadOutcome::Waiting);
    }
    let payload = &input.buffered()[v1::FRAME_HEADER..];
    if crc32fast::hash(payload) != checksum
        || decoder.decode(payload, &mut output.records).is_none()
    {
        return Ok(ReadOutcome::Damaged(input.offset()));
    }
    input.consume_all();
    Ok(ReadOutcome::Frame)
}

fn advance_2(
    input: &mut InputBuffer<impl Read>,
    decoder: &mut Decoder,
    output: &mut Decoded,
) -> io::Result<ReadOutcome> {
    let start = input.offset();
    match frame::next(input)? {
        NextFrame::Waiting => return Ok(ReadOutcome::Waiting),
        NextFrame::Damaged => {}
        NextFrame::Frame(kind) => {
            let decoded = decoder.decode(kind, frame::payload(input), |_| true, output);
            input.consume_all();
            if kind == FrameKind::End as u8 {
                return Ok(ReadOutcome::End);
            }
            if decoded.is_some() {
                let has_missed = std::mem::take(&mut decoder.has_missed);
                let is_valid = !has_missed && output.resumptions.is_empty();
                return Ok(if is_valid { ReadOutcome::Frame } else { ReadOutcome::Damaged(start) });
            }
        }
    }
    decoder.note_damage(input.offset() - start);
    Ok(ReadOutcome::Damaged(start))
}
