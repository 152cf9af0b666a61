//! Writes recordings for tests, takes them apart, and puts them together with sound checksums.

use crate::model::Record;
use crate::store::recording::input::InputBuffer;
use crate::store::recording::layout::{self, HEADER};
use crate::store::recording::v2::frame::{self, NextFrame};
use crate::store::recording::writer::{Spacing, Writer};

#[derive(Clone)]
pub struct RawFrame {
    pub kind: u8,
    /// Where it was in the file.
    pub offset: usize,
    pub payload: Vec<u8>,
}

pub fn split(bytes: &[u8]) -> Vec<RawFrame> {
    let mut input = InputBuffer::new(&bytes[HEADER..], HEADER as u64);
    let mut frames = Vec::new();
    while let NextFrame::Frame(kind) = frame::next(&mut input).unwrap() {
        let offset = input.offset() as usize;
        frames.push(RawFrame { kind, offset, payload: frame::payload(&input).into() });
        input.consume_all();
    }
    frames
}

pub fn join(frames: &[RawFrame]) -> Vec<u8> {
    let mut bytes = layout::header();
    for RawFrame { kind, payload, .. } in frames {
        frame::encode(*kind, payload, bytes.len() as u64, &mut bytes);
    }
    bytes
}

pub(super) const CLOSE: Spacing = Spacing { summary: 25, min_stretch: 100, per_member: 2 };

pub(super) fn write_all(mut writer: Writer<&mut Vec<u8>>, records: &[Record]) {
    for record in records {
        writer.write(record).unwrap();
    }
    writer.finish().unwrap();
}

pub fn recorded(records: &[Record]) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_all(Writer::new(&mut bytes).unwrap(), records);
    bytes
}

pub fn recorded_closely(records: &[Record]) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_all(Writer::spaced(&mut bytes, CLOSE).unwrap(), records);
    bytes
}
