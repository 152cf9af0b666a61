//! The few fields of a trace's event that matter, as they are written.

use std::borrow::Cow;
use std::fmt;

use gpumem_core::model::Bytes;
use serde::{Deserialize, Deserializer, de};

/// A time or an id. Some releases write them in quotes, and a few ids are words, which count as 0.
#[derive(Clone, Copy, Default)]
pub struct Number(f64);

impl de::Visitor<'_> for Number {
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

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl Number {
    /// From microseconds. The whole ones go apart, or a time since the epoch would lose digits.
    pub fn nanoseconds(self) -> u64 {
        let fraction = (self.0.fract() * 1e3).round() as u64;
        (self.0 as u64).saturating_mul(1000).saturating_add(fraction)
    }
}

#[derive(Default, Deserialize)]
pub struct Arguments {
    /// Signed or not, by release.
    #[serde(rename = "Addr")]
    pub address: Option<i128>,
    /// Negative for a free.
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

/// Its texts are bytes, because names are not always UTF-8.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RawEvent<'a> {
    #[serde(borrow)]
    ph: Cow<'a, [u8]>,
    #[serde(borrow)]
    pub cat: Cow<'a, [u8]>,
    #[serde(borrow)]
    pub name: Cow<'a, [u8]>,
    pid: Number,
    tid: Number,
    pub ts: Number,
    pub dur: Number,
    pub args: Arguments,
}

impl RawEvent<'_> {
    /// Every event has one, and no object inside an event does.
    pub fn has_phase(&self) -> bool {
        !self.ph.is_empty()
    }

    pub fn thread(&self) -> Thread {
        Thread { pid: self.pid.0 as u32, tid: self.tid.0 as i64 as u32 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread {
    pub pid: u32,
    tid: u32,
}
