//! Decodes the body of one record.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::appended::{Circumstances, Identities, NvmlNames, Queued, Sharing, Temporary};
use super::codes::{Codes, Stored};
use super::details::{Pool, Refusal, Step, Transfer};
use super::figures::{Census, Sample, Span};
use super::records::{self, Previous, Put, Tag};
use super::tracks::{Annotation, TrackInfo};
use crate::model::{self, Change, Event, Outline, Symbol};
use crate::store::recording::summary::Summary;

/// Each method takes the next field, or gives `None` if it cannot be read.
pub struct Body<'a> {
    rest: &'a [u8],
    codes: Codes,
}

impl<'a> Body<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, codes: Codes::default() }
    }

    /// Once all known fields are taken: whether it has any more, or had a code that is not known.
    #[inline]
    pub fn has_unknown(&self) -> bool {
        !self.rest.is_empty() || self.codes.has_unknown
    }

    #[inline]
    pub fn take<T: Deserialize<'a>>(&mut self) -> Option<T> {
        let (value, rest) = postcard::take_from_bytes(self.rest).ok()?;
        self.rest = rest;
        Some(value)
    }

    pub fn convert<S: Stored>(&mut self, stored: S) -> S::Model {
        stored.read(&mut self.codes)
    }

    pub fn read<S: Stored + DeserializeOwned>(&mut self) -> Option<S::Model> {
        let stored = self.take::<S>()?;
        Some(self.convert(stored))
    }

    pub fn annotation(&mut self) -> Option<model::Annotation> {
        let annotation = self.read::<Annotation>()?;
        let name = Symbol(self.take().unwrap_or(0));
        let is_garbage = self.take().unwrap_or(false);
        Some(model::Annotation { name, is_garbage, ..annotation })
    }

    pub fn info(&mut self) -> Option<model::TrackInfo> {
        let mut info = self.read::<TrackInfo>()?;
        if let Some(names) = self.take::<NvmlNames>() {
            names.add_to(&mut info);
        }
        Some(info)
    }

    pub fn sample(&mut self) -> Option<model::Sample> {
        let mut sample = self.read::<Sample>()?;
        if let Some(sharing) = self.take::<Sharing>() {
            sharing.add_to(&mut sample.reading, &mut self.codes);
        }
        Some(sample)
    }

    pub fn census(&mut self) -> Option<model::Census> {
        let mut census = self.read::<Census>()?;
        if let Some(identities) = self.take::<Identities>() {
            identities.add_to(&mut census);
        }
        Some(census)
    }

    pub fn summary(&mut self) -> Option<Summary> {
        let summary = self.read::<records::Summary>()?;
        Some(Summary { stands_for: self.take().unwrap_or(summary.events), ..summary })
    }

    #[inline]
    pub fn event(&mut self, tag: Tag, previous: &mut Previous) -> Option<Event> {
        let time = previous.time_after(self.take()?);
        let change = match tag {
            Tag::Put => {
                let (step, put) = self.take::<(i32, Put)>()?;
                Change::Put(put.read(previous.id_after(step)?, &mut self.codes))
            }
            Tag::Remove => Change::Remove(previous.id_after(self.take()?)?),
            Tag::Pool => Change::Pool(self.read::<Pool>()?.into()),
            Tag::PoolGone => Change::PoolGone(Symbol(self.take()?)),
            Tag::Transfer => Change::Transfer(self.read::<Transfer>()?),
            Tag::Refusal => {
                let mut refusal = self.read::<Refusal>()?;
                let temporaries = self.take::<Vec<Temporary>>().unwrap_or_default();
                refusal.temporaries = temporaries.into_iter().map(Temporary::read).collect();
                refusal.circumstances = self.read::<Circumstances>().unwrap_or_default();
                Change::Refusal(refusal.into())
            }
            Tag::Step => {
                let mut step = self.read::<Step>()?;
                step.queued = self.take().and_then(Queued::read);
                Change::Step(step.into())
            }
            Tag::Gap => Change::Gap(self.take()?),
            Tag::Baseline => Change::Baseline(self.take()?),
            Tag::Outline => {
                let span = self.read::<Span>()?;
                Change::Outline(Outline { span, events: self.take().unwrap_or(0) }.into())
            }
            _ => return None,
        };
        Some(Event { time, change })
    }
}
