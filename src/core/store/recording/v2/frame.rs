//! Encodes and reads frames. A frame's header has its own checksum, so that the next frame can be
//! found after damage.

use std::io::{self, Read};

use crate::store::recording::input::InputBuffer;
use crate::store::recording::layout::LARGEST_FRAME;

/// The size of a frame's header: its kind, the payload's length and CRC-32, and its own CRC-32.
pub const HEADER: usize = CHECKED + size_of::<u32>();
const CHECKED: usize = size_of::<u8>() + 2 * size_of::<u32>();

/// What a frame holds. A frame is a checksummed batch of records in a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum FrameKind {
    /// What a reader needs whichever events it reads: tracks, names, samples and summaries.
    Tables = 1,
    Events = 2,
    Checkpoints = 3,
    Index = 4,
    /// Its payload is the index's offset in 64 bits, so it can be found from the end of the file.
    End = 5,
}

/// The parsed header of a frame, which is a checksummed batch of records in a recording.
#[derive(Clone, Copy)]
pub struct Header {
    pub kind: u8,
    pub length: usize,
    checksum: u32,
}

/// Computes a header's checksum. It covers the frame's offset, so that a frame from another file or
/// another place is rejected.
fn header_checksum(checked: &[u8], offset: u64) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&offset.to_le_bytes());
    hasher.update(checked);
    hasher.finalize().to_le_bytes()
}

impl Header {
    /// Parses the header at the start of `bytes`, if it is valid for this offset.
    pub fn parse(bytes: &[u8], offset: u64) -> Option<Self> {
        let (&kind, rest) = bytes.split_first()?;
        let (&length, rest) = rest.split_first_chunk()?;
        let (&checksum, rest) = rest.split_first_chunk()?;
        let length = u32::from_le_bytes(length) as usize;
        let is_valid = (1..=LARGEST_FRAME).contains(&length)
            && *rest.first_chunk()? == header_checksum(&bytes[..CHECKED], offset);
        is_valid.then_some(Self { kind, length, checksum: u32::from_le_bytes(checksum) })
    }
}

/// Appends a frame that will lie at `offset` in its file.
pub fn encode(kind: u8, payload: &[u8], offset: u64, output: &mut Vec<u8>) {
    let start = output.len();
    output.push(kind);
    output.extend((payload.len() as u32).to_le_bytes());
    output.extend(crc32fast::hash(payload).to_le_bytes());
    output.extend(header_checksum(&output[start..], offset));
    output.extend(payload);
}

/// The result of looking for a recording's next frame, which is a checksummed batch of records.
pub enum NextFrame {
    /// The input has buffered a valid frame of this kind, which the caller must consume.
    Frame(u8),
    /// The input has skipped bytes that are not a valid frame.
    Damaged,
    /// No whole frame is there yet.
    Waiting,
}

pub fn next(input: &mut InputBuffer<impl Read>) -> io::Result<NextFrame> {
    let start = input.offset();
    let mut header = None;
    while header.is_none() && input.fill(HEADER)? {
        header = Header::parse(input.buffered(), input.offset());
        if header.is_none() {
            input.consume(1);
        }
    }
    if input.offset() > start {
        return Ok(NextFrame::Damaged);
    }
    let Some(header) = header else { return Ok(NextFrame::Waiting) };
    if !input.fill(HEADER + header.length)? {
        return Ok(NextFrame::Waiting);
    }
    if crc32fast::hash(payload(input)) != header.checksum {
        input.consume_all();
        return Ok(NextFrame::Damaged);
    }
    Ok(NextFrame::Frame(header.kind))
}

/// Returns as much of the buffered frame's payload as there is.
pub fn payload(input: &InputBuffer<impl Read>) -> &[u8] {
    input.buffered().get(HEADER..).unwrap_or_default()
}

/// Returns the kind of the truncated frame at the input's end, if its header is whole.
pub fn truncated_kind(input: &InputBuffer<impl Read>) -> Option<u8> {
    Header::parse(input.buffered(), input.offset()).map(|header| header.kind)
}
