//! Writes one track's events, with its own numbers for the stacks and streams that calls name.

use std::ops::{Deref, DerefMut, RangeInclusive};

use gpumem_core::model::{FastMap, Frame, Language, OriginId};
use gpumem_core::store::Journal;
use gpumem_formats::RawFrame;

use super::call::Call;
use super::key_table::KeyTable;

/// These handles are the null stream, `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
const DEFAULT_STREAMS: RangeInclusive<i128> = 0..=2;

/// The ids that one track has given to the stacks and streams that its calls name.
#[derive(Default)]
pub struct InternedIds {
    /// The key is a driver function's name and a stack's key.
    origins: FastMap<(&'static str, u64), OriginId>,
    streams: FastMap<i128, u16>,
}

/// Writes events to a track's journal, and interns the stacks and streams that they name.
pub struct TrackWriter<'a> {
    pub journal: &'a mut Journal,
    pub ids: &'a mut InternedIds,
    pub keys: &'a mut KeyTable,
}

impl Deref for TrackWriter<'_> {
    type Target = Journal;
    fn deref(&self) -> &Journal {
        self.journal
    }
}

impl DerefMut for TrackWriter<'_> {
    fn deref_mut(&mut self) -> &mut Journal {
        self.journal
    }
}

fn frame(journal: &mut Journal, language: Language, raw: &RawFrame) -> Frame {
    Frame { language, ..journal.frame(&raw.function, &raw.file, raw.line.max(0) as u32) }
}

impl TrackWriter<'_> {
    pub fn origin_of(&mut self, call: &Call) -> OriginId {
        *self.ids.origins.entry((call.function_name(), call.stack)).or_insert_with(|| {
            let raw = self.keys.frames(call.stack);
            let frames = raw.iter().map(|(language, raw)| frame(self.journal, *language, raw));
            let frames = frames.collect();
            self.journal.origin(call.function_name(), frames)
        })
    }

    pub fn python_origin<'s>(&mut self, stack: impl IntoIterator<Item = &'s RawFrame>) -> OriginId {
        let frames = stack.into_iter().map(|raw| frame(self.journal, Language::Python, raw));
        let frames = frames.collect();
        self.journal.origin("", frames)
    }

    /// Streams are numbered as they appear, with 0 the default. Once the numbers have run out,
    /// all share the last.
    pub fn stream(&mut self, handle: impl Into<i128>) -> u16 {
        let handle = handle.into();
        let streams = &mut self.ids.streams;
        if DEFAULT_STREAMS.contains(&handle) {
            return 0;
        }
        match u16::try_from(streams.len() + 1) {
            Ok(next) if next < u16::MAX => *streams.entry(handle).or_insert(next),
            _ => u16::MAX,
        }
    }
}
