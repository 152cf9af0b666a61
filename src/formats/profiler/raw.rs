//! Deserializes the fields that we need from one profiler trace event.

use std::borrow::Cow;
use std::fmt;

use gpumem_core::model::Bytes;
use serde::{Deserialize, Deserializer, de};

/// A timestamp or id in a profiler trace. Some releases quote numbers, and a few ids are words,
/// which are read as 0.
#[derive(Clone, Copy, Default)]
pub struct LenientNumber(f64);

impl de::Visitor<'_> for LenientNumber {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number")
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self, E> {
        Ok(Self(number as f64))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self, E> {
        Ok(Self(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self, E> {
        Ok(Self(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.parse().unwrap_or_default()))
    }
}

impl<'de> Deserialize<'de> for LenientNumber {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl LenientNumber {
    /// Converts from microseconds. The integer part is converted separately, or a time since the
    /// epoch would lose digits.
    pub fn nanoseconds(self) -> u64 {
        let fraction = (self.0.fract() * 1e3).round() as u64;
        (self.0 as u64).saturating_mul(1000).saturating_add(fraction)
    }
}

/// The `args` object of a profiler memory event.
#[derive(Default, Deserialize)]
pub struct MemoryEventArgs {
    /// The address, which is signed in some releases and unsigned in others.
    #[serde(rename = "Addr")]
    pub address: Option<i128>,
    /// The size, which is negative for a free.
    #[serde(rename = "Bytes")]
    pub bytes: Option<i64>,
    #[serde(rename = "Total Allocated")]
    pub used: Option<Bytes>,
    #[serde(rename = "Total Reserved")]
    pub committed: Option<Bytes>,
    #[serde(rename = "Device Type")]
    pub device_type: Option<u8>,
    #[serde(rename = "Device Id")]
    pub device_index: Option<i32>,
}

/// One entry of a profiler trace's `traceEvents` list. Strings are kept as bytes, because names are
/// not always UTF-8.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RawProfilerEvent<'a> {
    #[serde(borrow)]
    ph: Cow<'a, [u8]>,
    #[serde(borrow)]
    pub cat: Cow<'a, [u8]>,
    #[serde(borrow)]
    pub name: Cow<'a, [u8]>,
    pid: LenientNumber,
    tid: LenientNumber,
    pub ts: LenientNumber,
    pub dur: LenientNumber,
    pub args: MemoryEventArgs,
}

impl RawProfilerEvent<'_> {
    /// Whether the object has a `ph` field. Every event does, and no object nested in an event
    /// does.
    pub fn has_phase(&self) -> bool {
        !self.ph.is_empty()
    }

    pub fn thread(&self) -> ProfiledThread {
        ProfiledThread { pid: self.pid.0 as u32, tid: self.tid.0 as i64 as u32 }
    }
}

/// The process and thread ids of a profiler event.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProfiledThread {
    pub pid: u32,
    tid: u32,
}
