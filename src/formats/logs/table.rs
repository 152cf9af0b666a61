//! Parses the OOM messages that are described by patterns in messages.toml.

use std::sync::LazyLock;

use gpumem_core::model::{
    AllocatorLimit, AllocatorState, Bytes, ExpandableSegments, Framework, Oom, OomBasis,
    OomCircumstances, OomScenario, PoolKind, RequestedResource,
};
use regex::{Captures, Regex};
use serde::Deserialize;

use super::parsed_message::{MessageQuality, ParsedMessage, limit_if_stated};
use super::span::{LogSpan, parse_size};
use crate::pattern::pattern;

const NUMBER: &str = r"[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?";
/// TPUs print a unit as one letter.
const UNIT: &str = "(?:bytes|[kmgtpe]i?b|[bkmgt])";

/// The contents of messages.toml.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MessageTable {
    message: Vec<MessageFormat>,
}

/// One entry of messages.toml: the patterns of an error message, and what it implies about the OOM.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MessageFormat {
    /// The program in which the wording was checked. It is for maintainers only.
    #[serde(rename = "printed_by")]
    _printed_by: String,
    #[serde(deserialize_with = "compile")]
    patterns: Vec<Regex>,
    #[serde(default)]
    quality: MessageQuality,
    /// Whether the message is only a warning, provided that the program continues.
    #[serde(default)]
    only_warns: bool,
    /// The resource that ran out. The default is device memory.
    resource: Option<RequestedResource>,
    call: Option<String>,
    /// The framework whose allocator failed.
    framework: Option<Framework>,
    server: Option<Framework>,
    occasion: Option<OomScenario>,
    /// Whether the message says, without figures, that the allocator reached its own limit.
    #[serde(default)]
    is_at_limit: bool,
    /// No other process can be using the device.
    #[serde(default)]
    is_alone: bool,
    note: Option<String>,
}

fn compile<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<Regex>, D::Error> {
    let figure = pattern(r"\{([a-z_]+)(?::([a-z]+))?\}");
    let group = |found: &Captures| match found.get(2) {
        Some(unit) => format!("(?<{}.{}>{NUMBER})", &found[1], unit.as_str()),
        None => format!("(?<{}>{NUMBER}{UNIT})", &found[1]),
    };
    let regex = |source: String| {
        let source: String = source.split_whitespace().collect();
        // Normalized text is ASCII, for which a narrower dot compiles many times faster.
        pattern(&figure.replace_all(&source, group).replace(".{0,", "[!-~]{0,"))
    };
    Ok(Vec::<String>::deserialize(input)?.into_iter().map(regex).collect())
}

static MESSAGES: LazyLock<Vec<MessageFormat>> = LazyLock::new(|| {
    let table = toml::from_str::<MessageTable>(include_str!("messages.toml"));
    table.expect("the table is valid").message
});

/// The sizes captured by a pattern in messages.toml. Each field is named after its placeholder.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CapturedFigures {
    request: Option<Bytes>,
    /// The total that must be live at the same time.
    at_once: Option<Bytes>,
    /// The device's capacity. `taken` is what all processes hold, and `free` is what is left.
    total: Option<Bytes>,
    taken: Option<Bytes>,
    free: Option<Bytes>,
    /// The allocator's used memory. `beside` is other memory that counts against its `limit`.
    used: Option<Bytes>,
    committed: Option<Bytes>,
    beside: Option<Bytes>,
    limit: Option<Bytes>,
    host_used: Option<Bytes>,
    host_limit: Option<Bytes>,
    host_available: Option<Bytes>,
    #[serde(skip)]
    rounding: Bytes,
}

impl CapturedFigures {
    fn of(pattern: &Regex, found: &Captures) -> Self {
        let mut sizes = serde_json::Map::new();
        let mut rounding = Bytes(1);
        for group in pattern.capture_names().flatten() {
            let (name, unit) = group.split_once('.').unwrap_or((group, ""));
            let word = found.name(group).map(|number| format!("{}{unit}", number.as_str()));
            let Some((size, its_rounding)) = word.as_deref().and_then(parse_size) else { continue };
            sizes.insert(name.into(), size.0.into());
            rounding += its_rounding;
        }
        let figures = Self::deserialize(sizes).expect("messages.toml names only these figures");
        Self { rounding, ..figures }
    }
}

impl MessageFormat {
    fn allocator(&self, figures: &CapturedFigures) -> Option<AllocatorState> {
        let framework = self.framework?;
        let mut state = AllocatorState {
            kind: match framework {
                Framework::PyTorch => Some(PoolKind::Torch),
                Framework::Xla => Some(PoolKind::Xla),
                _ => None,
            },
            limit: limit_if_stated(figures.limit),
            stopped_at_limit: self.is_at_limit,
            used: figures.used,
            committed: figures.committed.map(|it| it + figures.beside.unwrap_or_default()),
            ..AllocatorState::of(framework)
        };
        // A message that gives the device's figures would have given a limit too.
        if figures.limit.is_none() && figures.free.or(figures.taken).is_some() {
            state.limit = AllocatorLimit::Absent;
        }
        // PyTorch reserves virtual address space only for expandable segments.
        if self.resource == Some(RequestedResource::Addresses) {
            state.tuning.expandable = ExpandableSegments::On;
        }
        Some(state)
    }

    fn oom(&self, figures: CapturedFigures) -> Oom {
        let allocator = self.allocator(&figures);
        let call = self.call.as_deref().or(allocator.as_ref().map(|state| state.name.as_str()));
        let resource = self.resource.unwrap_or(RequestedResource::Device);
        let CapturedFigures { total, taken, free, .. } = figures;
        Oom {
            needed_at_once: figures.at_once,
            recovered: self.quality == MessageQuality::Warning,
            device_total: total.or(taken.zip(free).map(|(taken, free)| taken + free)),
            device_free: free
                .or(total.zip(taken).map(|(total, taken)| total.saturating_sub(taken))),
            others: self.is_alone.then_some(Bytes::ZERO),
            host_used: figures.host_used,
            host_limit: figures.host_limit,
            host_available: figures.host_available,
            basis: OomBasis::Message { rounding: figures.rounding },
            notes: Vec::from_iter(self.note.clone()),
            circumstances: OomCircumstances {
                occasion: self.occasion,
                server: self.server,
                ..OomCircumstances::default()
            },
            allocator: allocator.clone(),
            ..Oom::new(call.unwrap_or_default(), resource, figures.request)
        }
    }

    fn find(&self, text: LogSpan) -> Option<ParsedMessage> {
        let matching = |pattern| Some((pattern, Regex::captures(pattern, text.as_str())?));
        let (pattern, found) = self.patterns.iter().find_map(matching)?;
        let at = text.start + found.get(0)?.start();
        let oom = self.oom(CapturedFigures::of(pattern, &found));
        Some(ParsedMessage { quality: self.quality, at, only_warns: self.only_warns, oom })
    }
}

/// Returns the first occurrence of each message format in the text.
pub fn messages(text: LogSpan) -> impl Iterator<Item = ParsedMessage> {
    MESSAGES.iter().filter_map(move |message| message.find(text))
}

/// Whether the text contains a message that only sounds like an OOM.
pub fn has_lookalike(text: LogSpan) -> bool {
    let mut lookalikes = MESSAGES.iter().filter(|it| it.quality == MessageQuality::Lookalike);
    lookalikes.any(|message| message.find(text).is_some())
}

#[cfg(test)]
mod tests;
