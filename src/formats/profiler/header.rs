//! Reads a profiler trace's metadata: its GPUs, rank, host and base time.

use gpumem_core::model::{Bytes, Time, text};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::pattern::byte_pattern;

/// The longest host name that DNS allows.
const MAX_HOST_LEN: usize = 253;

/// One GPU in a profiler trace's `deviceProperties` list.
#[derive(Deserialize)]
pub struct DeviceProperties {
    pub id: u32,
    pub name: Option<String>,
    #[serde(rename = "totalGlobalMem")]
    pub total: Option<Bytes>,
}

/// A profiler trace's `distributedInfo` object.
#[derive(Deserialize)]
struct DistributedInfo {
    rank: u32,
}

/// The metadata outside a profiler trace's list of events.
pub struct ProfilerHeader {
    pub gpus: Vec<DeviceProperties>,
    pub rank: Option<u32>,
    pub host: Option<String>,
    /// The time that event timestamps count from. Older traces have none, and count from the Unix
    /// epoch.
    pub base_time: Time,
}

/// Each value is parsed by itself, because a program can add metadata that is not JSON.
fn value_of<T: DeserializeOwned>(key: &str, text: &[u8]) -> Option<T> {
    let pattern = byte_pattern(&format!(r#"(?-u)"{key}"\s*:"#));
    let rest = &text[pattern.find(text)?.end()..];
    T::deserialize(&mut serde_json::Deserializer::from_slice(rest)).ok()
}

impl ProfilerHeader {
    /// Parses the text before and after the event list. PyTorch releases differ in which keys come
    /// after it.
    pub fn of(outside: &[u8]) -> Self {
        let host = value_of::<String>("host_name", outside).filter(|host| !host.is_empty());
        Self {
            gpus: value_of("deviceProperties", outside).unwrap_or_default(),
            rank: value_of::<DistributedInfo>("distributedInfo", outside).map(|job| job.rank),
            host: host.map(|host| text::excerpt(&text::clean(&host), MAX_HOST_LEN)),
            base_time: Time(value_of("baseTimeNanoseconds", outside).unwrap_or(0)),
        }
    }
}
