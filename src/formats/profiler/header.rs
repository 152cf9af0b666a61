//! What a trace says of its process and its machine.

use gpumem_core::model::{Bytes, Time, text};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::pattern::byte_pattern;

/// The most that DNS allows.
const LONGEST_HOST: usize = 253;

#[derive(Deserialize)]
pub struct Card {
    pub id: u32,
    pub name: Option<String>,
    #[serde(rename = "totalGlobalMem")]
    pub total: Option<Bytes>,
}

#[derive(Deserialize)]
struct Distributed {
    rank: u32,
}

pub struct Header {
    pub cards: Vec<Card>,
    pub rank: Option<u32>,
    pub host: Option<String>,
    /// Events count from this. Older traces have none, and count from the Unix epoch.
    pub base_time: Time,
}

/// Each value is parsed by itself, because a program can add metadata that is not JSON.
fn value_of<T: DeserializeOwned>(key: &str, text: &[u8]) -> Option<T> {
    let pattern = byte_pattern(&format!(r#"(?-u)"{key}"\s*:"#));
    let rest = &text[pattern.find(text)?.end()..];
    T::deserialize(&mut serde_json::Deserializer::from_slice(rest)).ok()
}

impl Header {
    /// From the text round the events. Releases differ in which keys come after them.
    pub fn of(outside: &[u8]) -> Self {
        let host = value_of::<String>("host_name", outside).filter(|host| !host.is_empty());
        Self {
            cards: value_of("deviceProperties", outside).unwrap_or_default(),
            rank: value_of::<Distributed>("distributedInfo", outside).map(|job| job.rank),
            host: host.map(|host| text::excerpt(&text::clean(&host), LONGEST_HOST)),
            base_time: Time(value_of("baseTimeNanoseconds", outside).unwrap_or(0)),
        }
    }
}
