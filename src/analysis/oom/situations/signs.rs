//! Signs: the named pieces of evidence from which situations are recognised.

use gpumem_core::model::{
    Bytes, ExpandableSegments, Framework, GIB, OomCause, OomScenario, PoolKind, RequestedResource,
};
use serde::Deserialize;

use super::observations::{Frame, Observations};
use crate::oom::case::OomCase;

/// Few machines have this much RAM, and no GPU has.
const IMPOSSIBLE_SIZE: Bytes = Bytes(4096 * GIB.0);

/// Evidence that has to be worked out from an OOM's figures.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Fact {
    /// The OOM is known only from its message.
    Message,
    /// The error does not say which kind of memory ran out.
    NoResource,
    /// The error is about the GPU or may be, and nothing shows that the GPU had room.
    MayBeFull,
    CappedByVllm,
    NeededAtOnce,
    ImpossibleSize,
    /// The request alone is larger than the allocator's limit.
    AboveLimit,
    Expandable,
    AddressLimit,
    /// Neither a pool's limit nor the host's free RAM explains a failure to pin.
    CouldBePinned,
    /// The source says what the request was for.
    PurposeKnown,
}

impl Fact {
    fn holds(self, case: &OomCase) -> bool {
        match self {
            Self::Message => case.is_from_a_message(),
            Self::NoResource => case.resource == RequestedResource::Unknown,
            Self::MayBeFull => {
                matches!(case.resource, RequestedResource::Device | RequestedResource::Unknown)
                    && case.has_room() != Some(true)
            }
            Self::CappedByVllm => case.is_capped_by_vllm(),
            Self::NeededAtOnce => case.needed_at_once.is_some(),
            Self::ImpossibleSize => case.requested >= Some(IMPOSSIBLE_SIZE),
            Self::AboveLimit => case.requested > case.pool.limit.known(),
            Self::Expandable => case.pool.tuning.expandable == ExpandableSegments::On,
            Self::AddressLimit => case.address_limit.is_some(),
            Self::CouldBePinned => {
                let room = case.requested.zip(case.host_available);
                !case.is_at_limit() && room.is_none_or(|(request, room)| request < room)
            }
            Self::PurposeKnown => {
                !case.temporaries.is_empty() || case.circumstances.occasion.is_some()
            }
        }
    }
}

/// One entry under `signs` in situations.toml. It holds if any item of any list matches.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sign {
    /// Each is `PATH:FUNCTION`: part of a frame's path, and its function's name. One or two `*` in
    /// a name stand for any text.
    frames: Vec<String>,
    /// The names of functions in the user's own code.
    user_functions: Vec<String>,
    /// Text in the traceback's last frame. Case and white space do not count.
    code: Vec<String>,
    /// Text near the message. Case and white space do not count.
    words: Vec<String>,
    scenarios: Vec<OomScenario>,
    /// The inference server, or without one the allocator's framework.
    frameworks: Vec<Framework>,
    allocators: Vec<Framework>,
    pools: Vec<PoolKind>,
    causes: Vec<OomCause>,
    facts: Vec<Fact>,
}

fn is_named(name: &str, pattern: &str) -> bool {
    match pattern.split('*').collect::<Vec<_>>()[..] {
        [start, end] => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        ["", middle, ""] => name.contains(middle),
        _ => name == pattern,
    }
}

fn has_any(text: &str, phrases: &[String]) -> bool {
    phrases.iter().any(|phrase| text.contains(&phrase.replace(' ', "")))
}

fn is_among<T: PartialEq>(value: Option<T>, list: &[T]) -> bool {
    value.is_some_and(|value| list.contains(&value))
}

impl Sign {
    fn is_in(&self, frame: &Frame) -> bool {
        let is_frame =
            |(path, function)| frame.path.contains(path) && is_named(frame.function, function);
        self.frames.iter().filter_map(|pattern| pattern.rsplit_once(':')).any(is_frame)
            || frame.is_users && self.user_functions.iter().any(|it| is_named(frame.function, it))
    }

    fn is_true_of(&self, case: &OomCase, cause: OomCause) -> bool {
        has_any(&case.log.last_frame, &self.code)
            || has_any(&case.log.nearby, &self.words)
            || is_among(case.circumstances.occasion, &self.scenarios)
            || is_among(case.pool.framework, &self.allocators)
            || is_among(case.pool.kind, &self.pools)
            || self.causes.contains(&cause)
            || self.facts.iter().any(|fact| fact.holds(case))
    }

    pub fn holds(&self, seen: &Observations) -> bool {
        is_among(seen.server, &self.frameworks)
            || seen.oom.is_some_and(|(case, cause)| self.is_true_of(case, cause))
            || seen.frames.iter().any(|frame| self.is_in(frame))
    }
}
